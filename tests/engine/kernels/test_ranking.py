import numba
import numpy as np
import pytest

from rigtune.engine.kernels import ranking
from rigtune.engine.kernels.codegen.addresses import ints_at

PADDED_COUNT = 96


@numba.njit
def rank(scores, count, keys, order):
    ranking.write_keys(keys, scores, count, PADDED_COUNT)
    for place in range(count):
        ints_at(order)[place] = ranking.take_best(keys, PADDED_COUNT)


def order_of(scores):
    padded = np.full(PADDED_COUNT, np.inf, np.float32)
    padded[: len(scores)] = scores
    keys = np.zeros(PADDED_COUNT, np.int32)
    order = np.zeros(len(scores), np.int64)
    rank(padded.ctypes.data, len(scores), keys.ctypes.data, order.ctypes.data)
    return order.tolist()


@pytest.mark.parametrize("count", [1, 16, 17, 70, 96])
def test_the_order_is_that_of_a_stable_sort(count):
    levels = [-np.inf, -3.5, -1e-40, -0.0, 0.0, 1e-40, 0.25, 0.2500001, np.inf]
    scores = np.random.default_rng(count).choice(levels, count).astype(np.float32)
    assert order_of(scores) == np.argsort(-scores, kind="stable").tolist()


def test_scores_that_are_not_numbers_are_each_picked_once():
    scores = np.array([0x7FC00000, 0xFFFFFFFF, 0x7FFFFFFF, 0, 0xFFC00000], np.uint32).view(np.float32)
    assert sorted(order_of(scores)) == [0, 1, 2, 3, 4]
