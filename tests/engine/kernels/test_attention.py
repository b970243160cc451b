"""Attention alone, on chosen queries, keys and values, against NumPy in float64."""

import numpy as np
import pytest

from rigtune import Settings
from rigtune.engine.model.file import open_model
from rigtune.engine.plan import operations
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Buffer, Linear, Rope
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.runner import Runner
from support.models import random_model

POSITIONS = 300
HEADS = 3


@pytest.fixture
def opened(tmp_path):
    """Token n's queries, key and value are row n of each table, and its logits are the result."""
    model = open_model(random_model("llama", ["F32"]).write(tmp_path / "unused.gguf"))

    def open_on(tables, kv_type, window=0):
        lookups = []
        for name, table in zip("qkv", tables, strict=True):
            rows = table.astype(np.float32).reshape(len(table), -1)
            rows.tofile(tmp_path / name)
            tensor = Tensor(name, "F32", rows.shape[::-1], tmp_path / name, 0, rows.nbytes)
            lookups.append(operations.Embed(tensor, Buffer(name, rows.shape[1])))
        query, key, value = (lookup.out for lookup in lookups)
        out = Buffer("out", HEADS * value.columns)
        logits = Buffer("logits", max(out.columns, len(tables[0])))  # as many as there are tokens
        rope = Rope((0.0,), split_halves=False)
        attention = operations.Attention(query, key, value, out, HEADS, 1, rope, 1.0, 1e-5, window=window, layer=0)
        identity = np.eye(logits.columns, out.columns, dtype=np.float32)
        identity.tofile(tmp_path / "identity")
        matrix = Tensor("identity", "F32", identity.shape[::-1], tmp_path / "identity", 0, identity.nbytes)
        output = operations.Project("output", out, ((Linear(matrix), logits),))
        plan = Plan((*lookups, attention, output), logits, 8192, out)
        return Runner(model, Settings(threads=2, context=8192, kv_type=kv_type), plan=plan)

    return open_on


def random_tables(key_columns=64, value_columns=64, sharpness=1.0):
    random = np.random.default_rng(0)
    queries = random.normal(0, sharpness * key_columns**-0.5, (POSITIONS, HEADS, key_columns))
    return queries, random.normal(size=(POSITIONS, key_columns)), random.normal(size=(POSITIONS, value_columns))


def with_a_massive_key_column():
    queries, keys, values = random_tables(128, 128)
    keys[:, 5] += 300  # as a bias may
    return queries, keys, values


def with_a_massive_value_column():
    queries, keys, values = random_tables(128, 128)
    values[:, 5] *= 100
    return queries, keys, values


def with_a_sink():
    queries, keys, values = random_tables()
    queries[..., 0] = 1
    keys[0, 0] = 12
    values[0] *= 1e-3
    return queries, keys, values


def all_alike(level):
    """The largest sums that there can be."""
    return tuple(np.full_like(table, level) for table in random_tables(128, 32))


def with_a_chunk_of_zeros():
    queries, keys, values = random_tables()
    queries[200] = keys[128:256] = values[128:256] = 0
    return queries, keys, values


CASES = {
    "flat": random_tables(sharpness=0.1),
    "usual": random_tables(),
    "sharp": random_tables(sharpness=10),
    "latent": random_tables(576, 512),
    "odd": random_tables(33, 21),
    "massive key column": with_a_massive_key_column(),
    "sink": with_a_sink(),
    "zeros": with_a_chunk_of_zeros(),
}


def exactly(queries, keys, values):
    scores = np.where(np.tri(len(keys), dtype=bool), queries.swapaxes(0, 1) @ keys.T, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.hstack(weights / weights.sum(-1, keepdims=True) @ values)


def relative_error(opened, tables, kv_type):
    expected = exactly(*tables)
    with opened(tables, kv_type) as runner:
        found = runner.evaluate(runner.sequences.acquire(), np.arange(POSITIONS), POSITIONS)
    return np.linalg.norm(found[:, : expected.shape[1]] - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("case", CASES)
def test_integers_are_usually_more_exact_than_f16(opened, case):
    of_integers, of_f16 = (relative_error(opened, CASES[case], kv_type) for kv_type in ("auto", "f16"))
    assert of_integers < of_f16 < 0.01


def test_a_massive_value_column_costs_the_others_precision(opened):
    assert relative_error(opened, with_a_massive_value_column(), "auto") < 6e-4


@pytest.mark.parametrize(("query_gain", "most_error"), [(1, 1.2e-3), (100, 1.2e-2)])
def test_so_does_a_massive_key_column_that_queries_make_little_of(opened, query_gain, most_error):
    queries, keys, values = random_tables(128, 128)
    keys[:, 5] *= 100
    queries[..., 5] /= 100
    keys[:, 9] /= query_gain
    queries[..., 9] *= query_gain
    tables = (queries, keys, values)
    assert relative_error(opened, tables, "auto") < min(most_error, relative_error(opened, tables, "q8_0") / 10)


@pytest.mark.parametrize("level", [-1.0, 0.3, 0.3536, 0.5, 0.7071])
def test_no_sum_of_integers_overflows(opened, level):
    assert relative_error(opened, all_alike(level), "auto") < 3e-4


@pytest.mark.parametrize("window", [0, 200, 4200])
@pytest.mark.parametrize("kv_type", ["auto", "f16", "q8_0"])
def test_both_phases_give_the_same_bits_where_a_split_has_several_chunks(opened, kv_type, window):
    tokens = np.random.default_rng(0).integers(POSITIONS, size=4500)
    with opened(random_tables(sharpness=4), kv_type, window) as runner:
        whole = runner.sequences.acquire()
        together = runner.evaluate(whole, tokens, outputs=200)
        runner.sequences.release(whole)
        sequence = runner.sequences.acquire()
        runner.evaluate(sequence, tokens[:-200])
        alone = np.vstack([runner.evaluate(sequence, [token]) for token in tokens[-200:]])
    np.testing.assert_array_equal(alone, together)


def test_what_an_earlier_sequence_left_in_a_block_changes_nothing(opened):
    queries, keys, values = random_tables()
    keys[100:] = values[100:] = np.nan
    with opened((queries, keys, values), "auto") as runner:
        sequence = runner.sequences.acquire()
        before = runner.evaluate(sequence, np.arange(7), outputs=7)
        runner.evaluate(sequence, np.arange(100, 200))
        runner.sequences.truncate(sequence, 0)
        np.testing.assert_array_equal(runner.evaluate(sequence, np.arange(7), outputs=7), before)
