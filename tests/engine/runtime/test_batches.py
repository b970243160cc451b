"""A sequence's logits do not depend on what shares its batches."""

import numpy as np
import pytest

from rigtune import InputError, Settings
from rigtune.engine.base.phase import Phase
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.batch import Batch, Segment
from rigtune.engine.runtime.runner import Runner
from support.machines import made_up_machine
from support.models import random_model, some_tokens
from support.variants import ALL_MODELS, model_file

# Each batch gives, for each of three sequences, its number of tokens and how many of those have logits.
# The first sequence crosses into its second chunk of KV while it decodes, and the last joins late.
SCHEDULE = [
    (Phase.PROMPT, [(100, 0), (9, 4), None]),
    (Phase.PROMPT, [(24, 1), (1, 1), (37, 37)]),
    (Phase.DECODE, [(1, 1), (1, 1), (1, 1)]),
    (Phase.DECODE, [(6, 6), (3, 1), (2, 0)]),
    (Phase.PROMPT, [None, (5, 0), (3, 2)]),
    (Phase.DECODE, [(1, 1), (1, 1), (1, 1)]),
]
TOKENS = np.reshape(some_tokens(3 * 140), (3, 140)).tolist()


def evaluate_together(runner):
    sequences = [runner.sequences.acquire() for _ in TOKENS]
    logits = [[] for _ in TOKENS]
    for phase, shares in SCHEDULE:
        segments = {}
        for index, share in enumerate(shares):
            if share:
                tokens = TOKENS[index][len(sequences[index].tokens) :][: share[0]]
                segments[index] = Segment(sequences[index], tokens, share[1])
        rows = iter(runner.run(Batch(phase, list(segments.values()))))
        for index, segment in segments.items():
            logits[index] += [next(rows) for _ in range(segment.outputs)]
    return logits


def evaluate_alone(runner, index):
    """A token to a batch, each with its logits, and in the other phase."""
    sequence = runner.sequences.acquire()
    logits = []
    for phase, shares in SCHEDULE:
        count, outputs = shares[index] or (0, 0)
        tokens = TOKENS[index][len(sequence.tokens) :][:count]
        (other_phase,) = set(Phase) - {phase}
        rows = [runner.run(Batch(other_phase, [Segment(sequence, [token])]))[0] for token in tokens]
        logits += rows[count - outputs :]
    runner.sequences.release(sequence)
    return logits


def assert_the_same_together_as_alone(path, kv_type="auto"):
    model = open_model(path)
    settings = Settings(context=140, parallel=3, threads=3, placement="row-split", kv_type=kv_type)
    with Runner(model, settings, topology=made_up_machine(cpu_quota=1.0)) as runner:
        together = evaluate_together(runner)
    with Runner(model, Settings(context=140, threads=1, kv_type=kv_type)) as runner:
        for index, logits in enumerate(together):
            assert np.isfinite(logits).all()
            np.testing.assert_array_equal(logits, evaluate_alone(runner, index))


@pytest.mark.parametrize("name", ALL_MODELS)
def test_every_architecture_gives_the_same_bits_together_as_alone(pretend, name):
    assert_the_same_together_as_alone(model_file(name))


@pytest.mark.parametrize("name", ["qwen3", "deepseek2", "gemma4"])
def test_a_quantised_cache_does_too(pretend, name):
    assert_the_same_together_as_alone(model_file(name), "q8_0")


@pytest.mark.parametrize("name", ["gpt-oss", "qwen4exp"])
def test_a_cache_of_floats_does_too(pretend, name):
    assert_the_same_together_as_alone(model_file(name), "f16")


def test_quantised_weights_do_too(pretend, chat_model):
    assert_the_same_together_as_alone(chat_model)


@pytest.mark.parametrize("window", [0, 150])
def test_decoding_is_the_same_where_splits_hold_several_chunks_or_a_window_has_wrapped(window, tmp_path):
    path = model_file("small_gemma") if window else random_model(layers=1, width=32).write(tmp_path / "m.gguf")
    tokens = some_tokens(4232)
    with Runner(open_model(path), Settings(context=len(tokens), parallel=2)) as runner:
        deep, shallow = runner.sequences.acquire(), runner.sequences.acquire()
        runner.evaluate(deep, tokens[:4218], outputs=0)
        segments = [Segment(shallow, tokens[:2], 0), Segment(deep, tokens[4218:], 14)]  # across position 33 * 128
        together = runner.run(Batch(Phase.DECODE, segments))
        runner.sequences.rewind(deep, 4218)
        np.testing.assert_array_equal(together, [runner.evaluate(deep, [token])[0] for token in tokens[4218:]])
        runner.sequences.rewind(deep, 4218)
        np.testing.assert_array_equal(together, runner.evaluate(deep, tokens[4218:], outputs=14))


@pytest.mark.parametrize("phase", Phase)
def test_no_logits_are_written_where_none_are_wanted(phase, chat_model):
    with Runner(open_model(chat_model), Settings()) as runner:
        memory = np.zeros((1, 320), np.float32)
        sequence = runner.sequences.acquire()
        runner.sequences.prepare(sequence, 1)
        runner.pools[phase].run(Batch(phase, [Segment(sequence, [5], 0)]), memory[:0], False)
    assert not memory.any()


@pytest.mark.parametrize(("tokens", "cause"), [([290], "from 0 to 289"), ([-1], "from 0"), ([1] * 5, "context of 4")])
def test_a_bad_segment_is_refused_before_any_sequence_changes(chat_model, tokens, cause):
    with Runner(open_model(chat_model), Settings(context=4, parallel=2)) as runner:
        good, bad = runner.sequences.acquire(), runner.sequences.acquire()
        with pytest.raises(InputError, match=cause):
            runner.run(Batch(Phase.DECODE, [Segment(good, [1]), Segment(bad, tokens)]))
        assert runner.sequences.usage().tokens == 0
