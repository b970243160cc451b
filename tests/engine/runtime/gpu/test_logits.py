"""Whole models on emulated GPUs, against llama.cpp's logits and the CPU's."""

import numpy as np
import pytest

import rigtune
from rigtune import Settings
from rigtune.engine.base.phase import Phase
from rigtune.engine.generation.answers import Question
from rigtune.engine.generation.sampling import Sampling
from rigtune.engine.generation.scheduler import Scheduler
from rigtune.engine.generation.speculation.costs import Choice, Costs
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.batch import Batch, Pass, Segment
from rigtune.engine.runtime.gpu import account
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import load_tokenizer
from support.answering import ENDLESS, run_all, with_a_vocabulary
from support.caching import typical_error
from support.forward import forward, worst_nmse
from support.gpus import GIB, emulating, launches_of
from support.machines import made_up_machine
from support.models import DATA, REFERENCES, random_model, reference, some_tokens
from support.variants import RECORDED_POSITIONS, VARIANTS, model_file, predicting, variant

EVERY_KIND = ("qwen4exp", "gemma4", "deepseek2", "gpt-oss", "llama")  # between them, they have each operation


def opened(path, topology=None, **settings):
    return Runner(open_model(path), Settings(**{"threads": 1, "context": 256} | settings), topology=topology)


def read_then_decode(runner, tokens, prompt_length):
    sequence = runner.sequences.acquire()
    logits = [runner.evaluate(sequence, tokens[:prompt_length], outputs=prompt_length)]
    for token in tokens[prompt_length:]:
        logits.append(runner.evaluate(sequence, [token]))
        if runner.expert_cache:
            runner.expert_cache.settle()
    runner.sequences.release(sequence)
    return np.vstack(logits)


def reference_cases():
    for name in REFERENCES:
        for gpus in (1, 2):
            is_quick = gpus == 2 and name in EVERY_KIND
            yield pytest.param(name, gpus, marks=[] if is_quick else [pytest.mark.exhaustive])


@pytest.mark.parametrize("division", ["all", "half", "cached", "whole"])
@pytest.mark.parametrize(("name", "gpus"), list(reference_cases()))
def test_references_match_llama_cpp(name, gpus, division):
    model, tokens, expected = reference(name)
    half = max(1, model.setting("block_count") // 2)
    settings = {
        "all": {"gpu_layers": "all"},
        "half": {"gpu_layers": half, "batch": 7, "stream_from": 7},
        "cached": {"gpu_layers": half, "expert_cache": "40%" if model.setting("expert_count") else "auto"},
        "whole": {"gpu_layers": "auto"},
    }[division]
    with emulating(*[GIB] * gpus) as machine, opened(model_file(name), **settings) as runner:
        assert worst_nmse(read_then_decode(runner, tokens, len(tokens) // 2), expected) <= 1e-4
        if division in ("all", "whole"):
            assert all(card.launches for card in machine.cards)
        assert any(launches_of(card, "multiply_row") and launches_of(card, "multiply_run") for card in machine.cards)


@pytest.mark.parametrize("layers", ["all", 3])
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.exhaustive] if name != "early_qwen3next" else []) for name in VARIANTS],
)
def test_long_contexts_and_other_forms_match_llama_cpp(name, layers):
    _, tokens = variant(name)
    expected = np.load(DATA / "reference" / f"{name}.npy").astype(np.float32)
    with emulating(GIB, GIB), opened(model_file(name), gpu_layers=layers, context=len(tokens), batch=100) as runner:
        sequence = runner.sequences.acquire()
        runner.evaluate(sequence, tokens[:-RECORDED_POSITIONS], outputs=0)
        logits = [runner.evaluate(sequence, tokens[-RECORDED_POSITIONS:-4], outputs=RECORDED_POSITIONS - 4)]
        logits += [runner.evaluate(sequence, [token]) for token in tokens[-4:]]
    assert worst_nmse(np.vstack(logits), expected) <= 1e-4


def test_shapes_that_fill_no_warp_match_a_plain_forward_pass(tmp_path):
    model = random_model(
        "qwen3moe", width=70, hidden=45, heads=6, kv_heads=2, head=22, value_head=10, experts=37, used=9
    )
    tokens = some_tokens(150)
    with emulating(GIB), opened(model.write(tmp_path / "m.gguf"), gpu_layers="auto") as runner:
        assert typical_error(read_then_decode(runner, tokens, 140), forward(model, tokens)) <= 1e-5


@pytest.mark.parametrize("capability", [(6, 1), (8, 0)])
def test_a_quantised_model_gives_what_the_cpu_does_with_the_instructions_that_the_card_has(chat_model, capability):
    tokens = some_tokens(40)
    with opened(chat_model) as runner:
        expected = read_then_decode(runner, tokens, 30)
    with emulating(GIB, capability=capability) as machine, opened(chat_model, gpu_layers="auto") as runner:
        assert typical_error(read_then_decode(runner, tokens, 30), expected) < 1e-3
        assert any("mma" in kernel.constants for kernel in machine.cards[0].launches) == (capability == (8, 0))


def test_a_q8_0_cache_is_as_near_to_f16_as_the_cpus_is():
    _, tokens, expected = reference("qwen3")
    with opened(model_file("qwen3"), kv_type="q8_0") as runner:
        cpu_error = typical_error(read_then_decode(runner, tokens, 20), expected)
    with emulating(GIB), opened(model_file("qwen3"), kv_type="q8_0", gpu_layers="all") as runner:
        assert 1e-6 < typical_error(read_then_decode(runner, tokens, 20), expected) < 1.5 * cpu_error


@pytest.mark.parametrize("placement", ["row-split", "mirror"])
def test_a_long_prompt_streams_its_experts_in_pieces_from_every_node(pretend, placement, tmp_path, monkeypatch):
    model = random_model("qwen3moe", experts=7, used=3, layers=3, hidden=64)
    path, tokens = model.write(tmp_path / "m.gguf"), some_tokens(60)
    expert_bytes = 3 * 4 * 64 * 64
    monkeypatch.setattr(account, "_MOST_PIECE_BYTES", 2 * expert_bytes)
    topology = made_up_machine(2, 1, 1, 1, cpu_quota=1.0)
    with (
        emulating(GIB),
        opened(path, topology, gpu_layers="all", stream_from=32, placement=placement, threads=2) as runner,
    ):
        sequence = runner.sequences.acquire()
        logits = [runner.evaluate(sequence, tokens[:32], outputs=32)]
        [gpu] = runner.gpus.members.values()
        assert 3 * 7 * expert_bytes < gpu.link_bytes < 1.1 * 3 * 7 * expert_bytes
        assert not any(counters["read_bytes"].any() for counters in runner.pools[Pass.STREAMED].counters)
        logits.append(runner.evaluate(sequence, tokens[32:], outputs=28))
        assert all(counters["read_bytes"].any() for counters in runner.pools[Pass.PROMPT].counters)
    assert typical_error(np.vstack(logits), forward(model, tokens)) <= 1e-5


@pytest.mark.parametrize("name", ["qwen4exp", "gemma4"])
def test_a_sequence_decodes_to_the_same_bits_whatever_shares_its_batch(name):
    tokens = some_tokens(50)
    with emulating(GIB, GIB), opened(model_file(name), gpu_layers="all", parallel=3) as runner:
        sequences = [runner.sequences.acquire() for _ in range(3)]
        for sequence, length in zip(sequences, (40, 40, 5), strict=True):
            runner.evaluate(sequence, tokens[:length])
        alone = [runner.evaluate(sequences[0], [token]) for token in tokens[40:44]]
        segments = [Segment(sequences[2], tokens[5:8], outputs=1), Segment(sequences[1], tokens[40:44], outputs=4)]
        np.testing.assert_array_equal(runner.run(Batch(Phase.DECODE, segments))[1:], np.vstack(alone))


@pytest.mark.parametrize("name", ["qwen4exp", "llama"])
def test_a_remembered_prefix_goes_on_as_if_it_had_just_been_read(name):
    tokens = some_tokens(160)
    with emulating(GIB, GIB), opened(model_file(name), gpu_layers="all") as runner:
        pool = runner.sequences
        first = pool.acquire()
        runner.evaluate(first, tokens[:141])
        pool.remember(first, is_common=True)
        expected = runner.evaluate(first, tokens[141:], outputs=19)
        runner.evaluate(first, tokens[:30])
        pool.release(first)
        second = pool.acquire()
        pool.resume(second, tokens[:141])
        assert len(second.tokens) == 141
        np.testing.assert_array_equal(runner.evaluate(second, tokens[141:], outputs=19), expected)


def test_a_driver_without_stream_flags_is_served_by_events():
    _, tokens, expected = reference("gpt-oss")
    with emulating(GIB, GIB, has_stream_flags=False) as machine:
        with rigtune.Engine(model_file("gpt-oss"), Settings(gpu_layers="all", batch=1, threads=1)) as engine:
            assert worst_nmse(engine.logits(tokens), expected) <= 1e-4
        assert not any(function == "cuGraphLaunch" for _, function in machine.calls)


@pytest.mark.parametrize("layers", [2, 12])
def test_a_token_takes_three_calls_a_gpu_however_deep_the_model(layers, tmp_path):
    path = random_model("qwen3moe", experts=4, layers=layers).write(tmp_path / "m.gguf")
    with emulating(GIB, GIB) as machine, opened(path, gpu_layers="all", expert_cache="30%") as runner:
        sequence = runner.sequences.acquire()
        runner.evaluate(sequence, some_tokens(120))
        runner.evaluate(sequence, [1])
        machine.calls.clear()
        for token in some_tokens(20):  # into a new block of the KV cache
            runner.evaluate(sequence, [token])
        assert sum(count for (thread, _), count in machine.calls.items() if thread != "rigtune-upload") == 20 * 2 * 3


def test_settings_can_move_layers_while_the_runner_stays_open():
    _, tokens, expected = reference("qwen3moe")
    with emulating(GIB), opened(model_file("qwen3moe"), gpu_layers="all") as runner:
        weights = runner.weights
        runner.rearrange(Settings(threads=1, context=256, gpu_layers="all", expert_cache="30%"))
        assert runner.weights is weights
        for layers in ("auto", 0, 1):
            runner.rearrange(Settings(threads=1, context=256, gpu_layers=layers))
            assert worst_nmse(read_then_decode(runner, tokens, 30), expected) <= 1e-4


@pytest.mark.parametrize("way", ["lookup", "mtp"])
def test_speculation_changes_no_token_on_gpus(way, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Costs, "choose", lambda self, guesses, *_: Choice(1.0, [min(3, len(g.tokens)) for g in guesses])
    )
    file = with_a_vocabulary(predicting("qwen35moe"), tmp_path)
    question = Question([5, 6, 7] * 9, Sampling(0, biases=ENDLESS | {5: 30.0, 6: 30.0, 7: 30.0}), limit=25)
    answers = {}
    for speculate in ("off", way):
        with emulating(GIB, GIB), Runner(file, Settings(threads=1, gpu_layers="all", speculate=speculate)) as runner:
            [answers[speculate]], _ = run_all(Scheduler(runner, load_tokenizer(file)), [question])
    assert answers[way].drafted_tokens and answers[way].tokens == answers["off"].tokens
