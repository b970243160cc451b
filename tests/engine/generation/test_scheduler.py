import time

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
from support.answering import BOS, ENDLESS, run_all, with_a_vocabulary
from support.models import reference, some_tokens
from support.variants import variant


@pytest.fixture
def sampled_logits(monkeypatch):
    """Every row that any sampler is given."""
    rows, choose = [], Sampler.choose
    monkeypatch.setattr(Sampler, "choose", lambda sampler, logits: rows.append(logits) or choose(sampler, logits))
    return rows


def converse(file, prompts, sampled_logits, **settings):
    """Answer each prompt with the earlier ones' context and afresh, and return the tokens that were reused."""
    settings, tokenizer, reused = Settings(threads=1, batch=64, **settings), load_tokenizer(file), []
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
    history = [max(3, token) for token in some_tokens(2000)]
    first, second = [*history, BOS, 5, 6], [*history, 9, *history[:39], BOS, 5, 6, 7, 8]
    prompts = [first, second, second, [*history[:1000], 7, 7]]
    file = with_a_vocabulary(reference(name)[0], tmp_path)
    assert converse(file, prompts, sampled_logits, context=2100) == [0, *expected]


def test_a_window_goes_back_to_a_checkpoint_where_two_prompts_parted(sampled_logits, tmp_path):
    model, tokens = variant("small_gemma")
    tokens = [max(3, token) for token in tokens]
    prompts = [tokens[:1500], tokens[:1490], [*tokens[:600], *[7] * 500], [*tokens[:600], 8, 8]]
    assert converse(with_a_vocabulary(model, tmp_path), prompts, sampled_logits, context=1600) == [0, 1489, 0, 600]


@pytest.mark.parametrize("name", ["qwen3", "qwen35", "qwen4exp", "small_gemma"])
def test_conversations_that_take_turns_keep_their_answers_too(name, sampled_logits, tmp_path):
    file = with_a_vocabulary(variant(name)[0] if name == "small_gemma" else reference(name)[0], tmp_path)
    tokenizer = load_tokenizer(file)
    system = [max(3, token) for token in some_tokens(300)]
    histories = [[*system, BOS, *[word] * 40] for word in (10, 20, 30)]
    settings = Settings(threads=1, context=900, batch=64)
    reused = []
    with Runner(file, settings) as runner, Runner(file, settings) as fresh:
        scheduler = Scheduler(runner, tokenizer, reuses_prefixes=True)
        for history in histories * 3:
            question = Question([*history, BOS, 5], Sampling(0, biases=ENDLESS), limit=9)
            (generation,), _ = run_all(scheduler, [question])
            Scheduler(fresh, tokenizer).answer(question, ignore)
            np.testing.assert_array_equal(sampled_logits[-18:-9], sampled_logits[-9:])
            reused.append(generation.answer.reused_tokens)
            history[:] = [*generation.tokens, *[7] * 20]
    assert reused[0] == 0 and min(reused[1:3]) >= len(system)
    assert reused[3:] == [351] * 3 + [382] * 3  # all but the last token of the answer, which was never evaluated


def test_a_busy_conversation_does_not_push_out_the_checkpoints_of_a_quiet_one(tmp_path):
    file = with_a_vocabulary(reference("qwen35")[0], tmp_path)
    prompts = [[20, BOS, 5], *([*[10] * length, BOS, 5] for length in range(1, 30)), [20, 7, BOS, 5]]
    with Runner(file, Settings(threads=1, context=1000)) as runner:
        scheduler = Scheduler(runner, load_tokenizer(file), reuses_prefixes=True)
        answers = [scheduler.answer(Question(prompt, Sampling(0), limit=1), ignore) for prompt in prompts]
        assert runner.sequences.usage().checkpoints.free == 0
    assert answers[-1].reused_tokens == 1


def test_the_conversation_that_was_used_least_recently_makes_room_from_its_end(sampled_logits, tmp_path):
    prompts = [[3] * 300, [10] * 20, [20] * 20, [10] * 20, [3] * 300]
    file = with_a_vocabulary(reference("qwen3")[0], tmp_path)
    assert converse(file, prompts, sampled_logits, context=384, kv_pool=512) == [0, 0, 0, 19, 128]


def test_asking_again_keeps_the_checkpoint_where_the_turn_opens(sampled_logits, tmp_path):
    prompts = [[*[4] * 30, BOS, 5, 6]] * 4 + [[*[4] * 30, 9, 9]]
    file = with_a_vocabulary(reference("qwen35")[0], tmp_path)
    assert converse(file, prompts, sampled_logits, context=100) == [0, 30, 32, 32, 30]


@pytest.mark.parametrize("name", ["qwen3moe", "qwen4exp"])
def test_answers_are_the_same_together_as_alone(name, tmp_path):
    file = with_a_vocabulary(reference(name)[0], tmp_path)
    sizes = [(3, 30), (150, 5), (1, 12), (40, 1), (129, 9)]
    questions = [
        Question(some_tokens(200)[-length:], Sampling(1.5, seed=length, biases=ENDLESS), limit)
        for length, limit in sizes
    ]
    with Runner(file, Settings(threads=1, context=200, batch=32, parallel=3)) as runner:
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


@pytest.mark.parametrize("reuses_prefixes", [False, True])
@pytest.mark.parametrize("name", ["qwen3", "qwen35"])
def test_a_full_pool_makes_answers_wait_and_changes_none(name, reuses_prefixes, tmp_path):
    file = with_a_vocabulary(reference(name)[0], tmp_path)
    questions = [Question([word] * 120, Sampling(1.5, seed=word, biases=ENDLESS), limit=140) for word in (5, 6, 7)]
    with Runner(file, Settings(threads=1, context=384, parallel=3, kv_pool=512)) as runner:
        scheduler = Scheduler(runner, load_tokenizer(file), reuses_prefixes)
        together = [scheduler.start(question) for question in questions]
        waited = {}
        while scheduler.running:
            waited |= {generation: len(generation.tokens) for generation in scheduler.waiting}
            scheduler.step()
        alone = [run_all(scheduler, [question])[0][0] for question in questions]
        blocks = runner.sequences.usage().blocks

    assert waited == {together[1]: 257, together[2]: 120}  # one gave way in mid-answer, and one had to wait to start
    assert [generation.tokens for generation in together] == [generation.tokens for generation in alone]
    assert (blocks.running, blocks.cached + blocks.free) == (0, blocks.total)


@pytest.mark.parametrize("name", ["qwen3", "qwen35"])
def test_prompts_that_come_together_read_their_common_prefix_once(name, tmp_path):
    file = with_a_vocabulary(reference(name)[0], tmp_path)
    questions = [Question([*some_tokens(200), word, word], Sampling(0, biases=ENDLESS), limit=5) for word in (5, 6, 7)]
    with Runner(file, Settings(threads=1, context=300, batch=64, parallel=3)) as runner:
        together, _ = run_all(Scheduler(runner, load_tokenizer(file), reuses_prefixes=True), questions)
        assert runner.evaluated_tokens["prompt"] == 200 + 3 * 2
        alone, _ = run_all(Scheduler(runner, load_tokenizer(file)), questions)
    assert [generation.tokens for generation in together] == [generation.tokens for generation in alone]


def test_a_long_prompt_lets_other_answers_go_on_and_a_short_one_overtake(chat_model, monkeypatch):
    file = open_model(chat_model)
    with Runner(file, Settings(threads=1, context=600, parallel=3)) as runner:
        # A prompt's token takes 10 ms, and a decoded one 100 ms.
        tokens = runner.evaluated_tokens
        monkeypatch.setattr(time, "perf_counter", lambda: tokens["prompt"] / 100 + tokens["decode"] / 10 + 1)
        scheduler = Scheduler(runner, load_tokenizer(file))
        stream = scheduler.start(Question([5], Sampling(biases=ENDLESS)))
        scheduler.step()
        long = scheduler.start(Question(some_tokens(500), Sampling()))
        for _ in range(11):
            scheduler.step()
        assert len(stream.tokens) == 2 + 1 + 3 + 4 and len(long.sequence.tokens) == pytest.approx(264, abs=2)
        short = scheduler.start(Question([6] * 9, Sampling(), limit=1))
        while not short.answer:
            scheduler.step()
        assert len(long.sequence.tokens) < 400
        scheduler.stop(long)
        assert scheduler.has_room and scheduler.running == [stream]


def test_a_generation_that_fails_takes_no_other_with_it(chat_model):
    file = open_model(chat_model)
    questions = [Question([5], Sampling(biases={9: np.nan})), Question([5], Sampling(biases=ENDLESS), limit=3)]
    with Runner(file, Settings(threads=1, parallel=2)) as runner:
        generations, steps = run_all(Scheduler(runner, load_tokenizer(file)), questions)
    last_events = {update.generation: update.event for step in steps for update in step}
    assert [type(last_events[generation]) for generation in generations] == [RigtuneError, Answer]
