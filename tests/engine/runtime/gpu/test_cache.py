import numpy as np
import pytest

from rigtune import InputError, RigtuneError, Settings
from rigtune.engine.base.events import Notice
from rigtune.engine.base.phase import Phase
from rigtune.engine.cuda import driver
from rigtune.engine.expert_cache.rates import RateMeter
from rigtune.engine.generation.answers import Question
from rigtune.engine.generation.sampling import Sampling
from rigtune.engine.generation.scheduler import Scheduler
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.batch import Batch, Segment
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import load_tokenizer
from support.caching import TOKENS, decode, logits_of, open_runner, typical_error
from support.forward import worst_nmse
from support.gpus import GIB, emulating, launches_of
from support.machines import made_up_machine
from support.models import random_model, reference


@pytest.fixture
def cuda():
    with emulating(GIB, GIB // 2) as machine:
        yield machine


@pytest.fixture(scope="module")
def float_model(tmp_path_factory):
    return random_model("qwen3moe", experts=8, layers=3, width=70, hidden=45, heads=2, kv_heads=1, head=16).write(
        tmp_path_factory.mktemp("moe") / "m.gguf"
    )


def plain_logits(path):
    with open_runner(path) as runner:
        return logits_of(runner)


@pytest.mark.parametrize(
    "settings",
    [
        {"expert_cache": "5%", "gpus": "0"},  # one slot
        {"expert_cache": "30%"},
        {"expert_cache": "30%", "gpu_layers": "all"},
        {"expert_cache": "100%", "batch": 4},
        {"expert_cache": "1GiB", "cache_layers": "1", "gpus": "1"},
    ],
    ids=str,
)
def test_the_cache_changes_no_logit(cuda, float_model, settings):
    with open_runner(float_model, **settings) as runner:
        meter = RateMeter(runner.expert_cache)
        assert worst_nmse(logits_of(runner), plain_logits(float_model)) < 1e-6
        rates = meter.read()
    assert [bool(launches_of(card, "combine")) for card in cuda.cards] == [settings.get("gpus") != gpu for gpu in "10"]
    assert rates.hit_rate > 0 and rates.pcie_bytes_per_second > 0 and rates.source.startswith("measured")
    assert "cache_layers" not in settings or [*map(bool, rates.layer_hit_rates.values())] == [False, True, False]


@pytest.mark.parametrize("name", ["gpt-oss", "gemma4", "qwen4exp", "deepseek2"])
def test_every_kind_of_mixture_is_cached(cuda, name, tmp_path):
    model, tokens, expected = reference(name)
    with open_runner(model.write(tmp_path / "m.gguf"), expert_cache="50%") as runner:
        assert worst_nmse(decode(runner, runner.sequences.acquire(), tokens), expected) <= 1e-4
        assert runner.expert_cache.policy.hits.sum() > len(tokens)


@pytest.mark.parametrize("placement", ["row-split", "mirror"])
def test_quantised_experts_are_gathered_from_every_node(cuda, pretend, placement, tmp_path):
    path = random_model("qwen3moe", ["Q4_K", "Q4_K", "Q6_K"], width=256, hidden=256, experts=3, used=3).write(
        tmp_path / "m.gguf"
    )
    with Runner(
        open_model(path),
        Settings(expert_cache="60%", placement=placement, threads=2),
        topology=made_up_machine(2, 1, 1, 1, cpu_quota=1.0),
    ) as runner:
        assert len(runner.weights.regions) == len(runner.expert_cache.banks) == 2
        assert runner.expert_cache.holders and typical_error(logits_of(runner), plain_logits(path)) < 1e-3


def test_sequences_that_are_decoded_together_share_the_cache(cuda, float_model):
    def decode_together(runner):
        sequences = [runner.sequences.acquire() for _ in range(3)]
        logits = []
        for position in range(20):
            tokens = TOKENS[position::20]
            segments = [Segment(sequence, [token]) for sequence, token in zip(sequences, tokens, strict=True)]
            logits.append(runner.run(Batch(Phase.DECODE, segments)))
            runner.expert_cache.settle()
        return np.vstack(logits)

    with open_runner(float_model, parallel=3) as runner:
        expected = decode_together(runner)
    with open_runner(float_model, parallel=3, batch=1, expert_cache="50%") as runner:
        assert worst_nmse(decode_together(runner), expected) < 1e-6
        assert runner.expert_cache.policy.tokens == 60 and runner.expert_cache.policy.hits.sum() > 60


def test_no_token_waits_for_an_upload_or_uses_an_unfinished_one(cuda, float_model):
    with open_runner(float_model, expert_cache="100%") as runner:
        cuda.uploads_may_end.clear()
        sequence = runner.sequences.acquire()
        logits = np.vstack([runner.evaluate(sequence, [token]) for token in TOKENS[:40]])
        assert runner.expert_cache.policy.uploading and not runner.expert_cache.policy.hits.any()
        cuda.uploads_may_end.set()
    assert worst_nmse(logits, plain_logits(float_model)[:40]) < 1e-6


def test_prompts_leave_the_cache_as_it_is_and_the_next_start_is_warm(cuda, float_model):
    with open_runner(float_model, expert_cache="30%") as runner, runner.remembering_experts():
        logits_of(runner)
        runner.expert_cache.settle()
        held, scores = runner.expert_cache.policy.holders.copy(), runner.expert_cache.policy.current_scores()
        runner.evaluate(runner.sequences.acquire(), TOKENS)
        np.testing.assert_array_equal(runner.expert_cache.policy.holders, held)
    with open_runner(float_model, expert_cache="30%", gpus="0") as runner, runner.remembering_experts():
        runner.expert_cache.settle()
        cached = runner.expert_cache.policy.slots >= 0
        assert cached.sum() == 7 and scores[cached].min() >= scores[~cached].max()


def test_a_lost_gpu_fails_a_benchmark_and_is_survived_by_an_answer(cuda, chat_model):
    tokenizer, events = load_tokenizer(open_model(chat_model)), []

    def lose(event):
        events.append(event)
        if len(events) == 15:
            cuda.cards[1].fails_after = 0

    with open_runner(chat_model, expert_cache="100%") as runner:
        logits_of(runner)
        question = Question(TOKENS[:5], Sampling(0, biases=dict.fromkeys(tokenizer.end_tokens, -99.0)), 30)
        assert Scheduler(runner, tokenizer).answer(question, lose).generated_tokens == 30
    assert ["CPU has taken over" in event.message for event in events if isinstance(event, Notice)] == [True]
    with open_runner(chat_model, expert_cache="100%") as runner, pytest.raises(RigtuneError, match=r"GPU 0 .* failed"):
        logits_of(runner)
        cuda.cards[0].fails_after = 0
        runner.evaluate(runner.sequences.acquire(), [1])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"expert_cache": "1KiB"}, "less than one expert"),
        ({"expert_cache": "10%", "gpus": "2"}, "no GPU 2"),
        ({"expert_cache": "10%", "cache_layers": "3"}, "Layer 3 has no experts"),
    ],
)
def test_what_cannot_work_is_refused(cuda, float_model, settings, cause):
    with pytest.raises(InputError, match=cause):
        open_runner(float_model, **settings)


def test_a_dense_model_and_no_driver_are_named(float_model, monkeypatch, tmp_path):
    with emulating(GIB), pytest.raises(InputError, match="dense"):
        open_runner(random_model().write(tmp_path / "m.gguf"), expert_cache="10%")
    monkeypatch.setattr(driver, "LIBRARY", str(tmp_path / "libcuda.so.1"))
    with pytest.raises(InputError, match="--gpus none"):
        open_runner(float_model, expert_cache="10%")
    with open_runner(float_model, expert_cache="30%", gpus="none") as runner:
        meter = RateMeter(runner.expert_cache)
        logits_of(runner)
        assert (rates := meter.read()).source.startswith("estimated: what") and rates.pcie_bytes_per_second is None
