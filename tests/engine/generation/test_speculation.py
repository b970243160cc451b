from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

from rigtune import InputError, Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.base.phase import Phase
from rigtune.engine.generation.answers import Question
from rigtune.engine.generation.sampling import Sampling
from rigtune.engine.generation.scheduler import Scheduler
from rigtune.engine.generation.speculation.costs import Choice, Costs
from rigtune.engine.generation.speculation.draft_model import DraftModel
from rigtune.engine.generation.speculation.guesses import Guess
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.batch import Batch, Segment
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import load_tokenizer
from support.answering import ENDLESS, run_all, with_a_vocabulary
from support.forward import worst_nmse
from support.gpus import GIB, emulating
from support.models import DATA, random_model, reference, some_tokens
from support.variants import PREDICTING_MODELS, model_file, predicting, variant

# Random weights repeat themselves only where they have few tokens to choose from.
FEW_TOKENS = ENDLESS | {5: 30.0, 6: 30.0, 7: 30.0}


@pytest.fixture
def eager(monkeypatch):
    """Checks up to three tokens of every guess, whatever the timings say."""

    def choose(costs, guesses, drafting_seconds=0.0):
        room = 16 - sum(guess.unread_tokens for guess in guesses)
        return Choice(1.0, [min(3, len(guess.tokens), room // len(guesses)) for guess in guesses])

    monkeypatch.setattr(Costs, "choose", choose)
    monkeypatch.setattr(DraftModel, "_is_worth_a_round", lambda self, guesses, drafting, rounds: rounds < 3)


def answer(file, questions, **settings):
    with Runner(file, Settings(**{"context": 600, "batch": 64, "threads": 1} | settings)) as runner:
        generations, _ = run_all(Scheduler(runner, load_tokenizer(file), reuses_prefixes=True), questions)
        for pool in [runner.sequences, *([runner.draft.sequences] if runner.draft else [])]:
            for counts in (pool.usage().blocks, pool.usage().checkpoints):
                assert (counts.running, counts.cached + counts.free) == (0, counts.total)
    return generations


def outcomes(generations):
    return [(one.tokens, one.logprobs, one.answer.text, one.answer.finish_reason) for one in generations]


def acceptance(generations):
    return sum(one.accepted_tokens for one in generations) / sum(one.drafted_tokens for one in generations)


class NeverTwice:
    """A constraint that keeps state, as a grammar does."""

    def __init__(self):
        self._calls = 0

    def apply(self, logits, answer):
        assert len(answer) == self._calls
        self._calls += 1
        logits[answer[-1:]] = -np.inf


def some_questions():
    greedy = Sampling(0, biases=FEW_TOKENS)
    sampled = Sampling(0.7, seed=3, repeat_penalty=1.01, biases=FEW_TOKENS)
    return [
        Question(some_tokens(370), greedy, limit=40),
        Question(some_tokens(120)[::-1], sampled, limit=40, top_logprobs=2),
        Question(some_tokens(300), greedy, limit=20, constraints=(NeverTwice(),)),
        Question([5, 6, 7] * 9, sampled, limit=60, stops=["\x02\x02\x03"]),
        Question(some_tokens(590), greedy),
    ]


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("qwen3moe", "lookup"),
        ("qwen4exp", "lookup"),
        ("small_gemma", "lookup"),
        ("qwen35", "mtp"),
        ("qwen4exp", "mtp"),
        ("qwen3", "draft"),
        ("qwen35", "draft"),
    ],
)
def test_answers_are_the_same_with_drafts_as_without(name, way, eager, tmp_path):
    model = variant(name)[0] if name == "small_gemma" else reference(name)[0]
    # So that the drafting models like the same few tokens too.
    for head in model.tensors.keys() & {"output.weight"}:
        model.tensors[head][1][8:] = 0
    file = with_a_vocabulary(model, tmp_path)
    draft = file.paths[0] if way == "draft" else None
    drafted = answer(file, some_questions(), speculate=way, draft=draft, parallel=3)
    assert outcomes(drafted) == outcomes(answer(file, some_questions()))
    assert 0 < acceptance(drafted) < 1


@pytest.mark.parametrize("way", ["lookup", "mtp"])
def test_on_a_gpu_too(way, eager, tmp_path):
    model = reference("qwen35")[0]
    model.tensors["output.weight"][1][8:] = 0
    file = with_a_vocabulary(model, tmp_path)
    prompt = [5, 6, 7, 7, 6] * 4
    questions = [Question(prompt + [5] * count, Sampling(1, seed=1, biases=FEW_TOKENS), limit=10) for count in (1, 2)]
    with emulating(GIB):
        drafted = answer(file, questions, speculate=way, gpu_layers="all", parallel=2)
        assert outcomes(drafted) == outcomes(answer(file, questions, gpu_layers="all"))
    on_the_cpu = answer(file, questions, speculate=way, parallel=2)
    assert 0 < acceptance(drafted) == acceptance(on_the_cpu) < 1


@pytest.mark.parametrize("name", ["qwen3", "qwen35"])
def test_a_model_that_drafts_for_itself_is_always_right(name, eager, tmp_path):
    file = with_a_vocabulary(reference(name)[0], tmp_path)
    questions = [Question(some_tokens(length), Sampling(0, biases=ENDLESS), limit=30) for length in (200, 3, 240)]
    assert acceptance(answer(file, questions, draft=file.paths[0], parallel=2)) == 1


def test_drafts_give_way_where_the_pool_is_full(eager, tmp_path):
    file = with_a_vocabulary(reference("qwen35")[0], tmp_path)
    questions = [Question([word] * 120, Sampling(1, seed=word, biases=FEW_TOKENS), limit=150) for word in (5, 6)]
    drafted = answer(file, questions, draft=file.paths[0], parallel=2, context=384, kv_pool=512)
    assert outcomes(drafted) == outcomes(answer(file, questions))


def test_samples_keep_the_distribution_of_the_model(eager, tmp_path):
    """The second token of each answer is checked against a draft, and the third is sampled beyond it."""
    file = with_a_vocabulary(random_model(layers=1, width=32, vocabulary=256), tmp_path)
    prompt = [5, 6, 7, 5, 7, 6, 6]
    sampling = Sampling(2, top_k=3, top_p=1, min_p=0, biases=FEW_TOKENS)
    questions = [Question(prompt, replace(sampling, seed=seed), limit=3) for seed in range(900)]
    generations = answer(file, questions, speculate="lookup", parallel=8)
    assert 0.1 < acceptance(generations) < 0.9

    expected = np.empty((3, 3, 3))
    with Runner(file, Settings(threads=1)) as runner:
        sequence = runner.sequences.acquire()
        for first, second in np.ndindex(3, 3):
            runner.sequences.rewind(sequence, 0)
            chances = softmax(runner.evaluate(sequence, [*prompt, 5 + first, 5 + second], 3)[:, 5:8] / 2, axis=1)
            expected[first, second] = chances[0, first] * chances[1, second] * chances[2]
    counts = np.zeros((3, 3, 3))
    for generation in generations:
        counts[tuple(token - 5 for token in generation.tokens[-3:])] += 1
    assert chisquare(counts.ravel(), expected.ravel() * counts.sum() / expected.sum()).pvalue > 0.01


@pytest.mark.parametrize("name", PREDICTING_MODELS)
def test_a_prediction_layer_gives_llama_cpp_s_logits(name, tmp_path):
    tokens = some_tokens(11)
    with Runner(
        open_model(predicting(name).write(tmp_path / "m.gguf")), Settings(threads=1, speculate="mtp")
    ) as runner:
        hidden = np.zeros((12, runner.plan.hidden.columns), np.float32)
        runner.run(Batch(Phase.PROMPT, [Segment(runner.sequences.acquire(), tokens, 1, hidden[1:])]))
        sequence = runner.draft.sequences.acquire()
        followed = runner.draft.run(Batch(Phase.PROMPT, [Segment(sequence, tokens, 11, hidden[:11])]))
        drafted = runner.draft.run(Batch(Phase.DECODE, [Segment(sequence, tokens[:1], 1, hidden[10:11])]))
    expected = np.load(DATA / "reference" / "prediction" / f"{name}.npy").astype(np.float32)
    assert worst_nmse(np.vstack([followed, drafted]), expected) <= 1e-4


@pytest.mark.parametrize("name", ["glm4moe", "qwen35"])
def test_the_prediction_layer_is_given_the_hidden_state_before_each_token(name, eager, monkeypatch, tmp_path):
    model = predicting(name)
    model.quantise("Q8_0")
    file = with_a_vocabulary(model, tmp_path)
    first_guesses = {}
    fill = DraftModel.fill

    def noting_fill(drafter, guesses):
        fill(drafter, guesses)
        first_guesses.update({len(one.tokens): guess.tokens[0] for one, guess in guesses.items() if guess.tokens})

    monkeypatch.setattr(DraftModel, "fill", noting_fill)
    (generation,) = answer(file, [Question(some_tokens(150), Sampling(1, biases=ENDLESS, seed=1), 30)], speculate="mtp")
    tokens = generation.tokens
    with Runner(file, Settings(threads=1, speculate="mtp")) as runner:
        hidden = np.zeros((len(tokens) + 1, runner.plan.hidden.columns), np.float32)
        runner.run(Batch(Phase.PROMPT, [Segment(runner.sequences.acquire(), tokens, 0, hidden[1:])]))
        segment = Segment(runner.draft.sequences.acquire(), tokens, len(tokens), hidden[:-1])
        expected = runner.draft.run(Batch(Phase.PROMPT, [segment])).argmax(axis=1)
    assert len(first_guesses) > 20
    assert first_guesses == {length: expected[length - 1] for length in first_guesses}


def chosen_length(plan, seconds_of, chance):
    costs = Costs(plan, capacity=16)
    for tokens in [1, 2, 4, 8] * 12:
        costs.note_batch(tokens, seconds_of(tokens))
    guess = Guess(most_tokens=15, unread_tokens=1)
    while not guess.is_full:
        guess.append(0, chance)
    return costs.choose([guess]).lengths[0]


def test_a_draft_is_as_long_as_its_chances_and_the_cost_of_a_longer_batch_allow(tmp_path):
    dense, recurrent = (build_plan(open_model(model_file(name))) for name in ("qwen3", "qwen35"))
    mixture = build_plan(open_model(random_model("qwen3moe", experts=32, hidden=256).write(tmp_path / "m.gguf")))

    def cheap(tokens):
        return 1 + 0.04 * (tokens - 1)

    def more_experts(tokens):
        return 0.2 + 0.8 * 16 * (1 - (15 / 16) ** tokens)

    assert [chosen_length(dense, cheap, chance) for chance in (0.02, 0.6, 0.97)] == [0, 4, 15]
    assert [chosen_length(mixture, more_experts, chance) for chance in (0.6, 0.99)] == [0, 15]
    assert chosen_length(dense, lambda tokens: 1 + 0.7 * (tokens - 1), 0.6) == 0
    assert 0 < chosen_length(recurrent, lambda tokens: 0.8 + 0.2 * tokens, 0.5) <= 2
    assert chosen_length(recurrent, lambda tokens: 0.8 + 0.2 * tokens, 0.3) == 0
    assert chosen_length(dense, lambda tokens: 0.8 + 0.2 * tokens, 0.3) == 1


def test_lookup_learns_that_its_guesses_fail_and_stops_checking_them(tmp_path, monkeypatch):
    monkeypatch.setattr(Costs, "note_batch", lambda costs, tokens, seconds: None)
    file = with_a_vocabulary(random_model(layers=1, width=32, vocabulary=256), tmp_path)
    question = Question(some_tokens(200), Sampling(100, top_k=0, seed=1, biases=ENDLESS), limit=300)
    assert answer(file, [question], speculate="lookup")[0].drafted_tokens < 60


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"speculate": "draft"}, "Give a small one to --draft"),
        ({"speculate": "mtp"}, "m.gguf holds no prediction layer"),
        ({"draft": "larger.gguf"}, "larger.gguf has another vocabulary than m.gguf: it has 900 tokens, and not 256"),
        (
            {"draft": "other.gguf"},
            "other.gguf has another vocabulary .* its token 9 is 'x', and not '<0x06>'",
        ),
        ({"draft": "absent.gguf"}, "absent.gguf"),
    ],
)
def test_what_cannot_draft_is_refused_by_name(settings, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = random_model(layers=1, vocabulary=256)
    file = with_a_vocabulary(model, tmp_path)
    model.metadata["tokenizer.ggml.tokens"][9] = "x"
    model.write(tmp_path / "other.gguf")
    random_model(layers=1, vocabulary=900).write(tmp_path / "larger.gguf")
    with pytest.raises(InputError, match=cause):
        Runner(file, Settings(**settings))
