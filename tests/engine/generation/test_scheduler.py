import numpy as np
import pytest

from rigtune import RigtuneError, Settings
from rigtune.engine.base.events import Text, ignore
from rigtune.engine.generation.answers import Answer, Question
from rigtune.engine.generation.sampling import Sampler, Sampling
from rigtune.engine.generation.scheduler import Scheduler
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import load_tokenizer
from support.models import reference, sentencepiece_vocabulary, some_tokens
from support.variants import variant

BOS, EOS = 1, 2
ENDLESS = {EOS: -1e9}


@pytest.fixture
def sampled_logits(monkeypatch):
    """Every row that any sampler is given."""
    rows, choose = [], Sampler.choose
    monkeypatch.setattr(Sampler, "choose", lambda sampler, logits: rows.append(logits) or choose(sampler, logits))
    return rows


def with_a_vocabulary(model, tmp_path):
    words = sentencepiece_vocabulary([])
    model.metadata |= {key: value[:256] if isinstance(value, list) else value for key, value in words.items()}
    return open_model(model.write(tmp_path / "m.gguf"))


def converse(file, prompts, sampled_logits, **settings):
    """Answer each prompt with the earlier ones' context and afresh, and return the tokens that were reused."""
    settings, tokenizer, reused = Settings(batch=64, **settings), load_tokenizer(file), []
    with Runner(file, settings) as runner, Runner(file, settings) as fresh:
        scheduler = Scheduler(runner, tokenizer, reuses_prefixes=True)
        for prompt in prompts:
            question = Question(prompt, Sampling(0, biases=ENDLESS), limit=4)
            before = runner.evaluated_tokens["prompt"]
            answer = scheduler.answer(question, ignore)
            assert runner.evaluated_tokens["prompt"] - before == len(prompt) - answer.reused_tokens
            assert Scheduler(fresh, tokenizer).answer(question, ignore).reused_tokens == 0
            np.testing.assert_array_equal(sampled_logits[-8:-4], sampled_logits[-4:])
            reused.append(answer.reused_tokens)
    assert len(sampled_logits) == 8 * len(prompts)
    return reused


@pytest.mark.parametrize(("name", "expected"), [("qwen3", [2000, 2044, 1000]), ("qwen4exp", [2000, 2040, 0])])
def test_the_next_turn_evaluates_only_what_is_new(name, expected, sampled_logits, tmp_path):
    history = some_tokens(2000)
    first, second = [*history, BOS, 5, 6], [*history, 9, *some_tokens(39), BOS, 5, 6, 7, 8]
    prompts = [first, second, second, [*history[:1000], 7, 7]]
    file = with_a_vocabulary(reference(name)[0], tmp_path)
    assert converse(file, prompts, sampled_logits, context=2100) == [0, *expected]


def test_a_window_whose_past_is_overwritten_starts_again(sampled_logits, tmp_path):
    model, tokens = variant("small_gemma")
    prompts = [tokens, tokens[:4200], tokens[:100]]
    assert converse(with_a_vocabulary(model, tmp_path), prompts, sampled_logits, context=4400) == [0, 4199, 0]


@pytest.mark.parametrize("name", ["qwen3", "qwen35"])
def test_two_sequences_keep_two_conversations_that_open_alike(name, sampled_logits, tmp_path):
    agent, helper = [4] * 5 + [10] * 60, [4] * 5 + [20] * 30
    prompts = [[*agent, BOS], [*helper, BOS], [*agent, 7, 7, BOS], [*helper, 8, BOS]]
    file = with_a_vocabulary(reference(name)[0], tmp_path)
    assert converse(file, prompts, sampled_logits, context=100, parallel=2) == [0, 0, 65, 35]


def test_a_conversation_that_cannot_be_rewound_is_not_given_up_for_an_empty_sequence(sampled_logits, tmp_path):
    system = [4] * 60
    prompts = [[*system, 10, 10, BOS], [*system, 20, BOS], [*system, 10, 10, 7, BOS]]
    file = with_a_vocabulary(reference("qwen35")[0], tmp_path)
    assert converse(file, prompts, sampled_logits, context=100, parallel=2) == [0, 0, 62]


def test_the_conversation_that_was_used_least_recently_makes_room(sampled_logits, tmp_path):
    prompts = [[3] * 80, [10] * 20, [20] * 20, [10] * 20, [20] * 20]
    file = with_a_vocabulary(reference("qwen3")[0], tmp_path)
    assert converse(file, prompts, sampled_logits, context=100, parallel=2) == [0, 0, 0, 19, 19]


def test_asking_again_keeps_the_checkpoint_where_the_turn_opens(sampled_logits, tmp_path):
    prompts = [[*[4] * 30, BOS, 5, 6]] * 4 + [[*[4] * 30, 9, 9]]
    file = with_a_vocabulary(reference("qwen35")[0], tmp_path)
    assert converse(file, prompts, sampled_logits, context=100) == [0, 30, 32, 32, 30]


def run_all(scheduler, questions):
    """Start each question as soon as there is room, and return every step's updates."""
    waiting, generations, steps = list(questions), [], []
    while waiting or scheduler.running:
        while waiting and scheduler.has_room:
            generations.append(scheduler.start(waiting.pop(0)))
        steps.append(scheduler.step())
    return generations, steps


@pytest.mark.parametrize("name", ["qwen3moe", "qwen4exp"])
def test_answers_are_the_same_together_as_alone(name, tmp_path):
    file = with_a_vocabulary(reference(name)[0], tmp_path)
    sizes = [(3, 30), (150, 5), (1, 12), (40, 1), (129, 9)]
    questions = [
        Question(some_tokens(200)[-length:], Sampling(1.5, seed=length, biases=ENDLESS), limit)
        for length, limit in sizes
    ]
    with Runner(file, Settings(context=200, batch=32, parallel=3)) as runner:
        scheduler = Scheduler(runner, load_tokenizer(file))
        together, steps = run_all(scheduler, questions)
        alone = [run_all(scheduler, [question])[0][0] for question in questions]

    assert [generation.tokens for generation in together] == [generation.tokens for generation in alone]
    assert [generation.answer.generated_tokens for generation in together] == [limit for _, limit in sizes]
    updates = [update for step in steps for update in step]
    for generation in together:
        events = [update.event for update in updates if update.generation is generation]
        assert "".join(event.text for event in events if isinstance(event, Text)) == events[-1].text
    assert len(steps) < sum(limit for _, limit in sizes)


def test_a_long_prompt_lets_other_answers_go_on(chat_model):
    file = open_model(chat_model)
    with Runner(file, Settings(batch=10, parallel=2)) as runner:
        scheduler = Scheduler(runner, load_tokenizer(file))
        short = scheduler.start(Question([5], Sampling(biases=ENDLESS)))
        scheduler.step()
        long = scheduler.start(Question(some_tokens(100), Sampling()))
        for _ in range(10):
            scheduler.step()
        assert (len(short.tokens), len(long.sequence.tokens)) == (7, 50)
        scheduler.stop(long)
        assert scheduler.has_room and scheduler.running == [short]


def test_a_generation_that_fails_takes_no_other_with_it(chat_model):
    file = open_model(chat_model)
    questions = [Question([5], Sampling(biases={9: np.nan})), Question([5], Sampling(biases=ENDLESS), limit=3)]
    with Runner(file, Settings(parallel=2)) as runner:
        generations, steps = run_all(Scheduler(runner, load_tokenizer(file)), questions)
    last_events = {update.generation: update.event for step in steps for update in step}
    assert [type(last_events[generation]) for generation in generations] == [RigtuneError, Answer]
