import numba
import numpy as np
import pytest

from rigtune.engine.kernels import vectors

GROUP = np.dtype([("codes", np.int8, 32), ("step", np.float32), ("sum", np.float32), ("half_sums", np.float32, 2)])


@numba.njit
def quantise(out, row, count):
    vectors.quantise(out, row, count)


@pytest.mark.parametrize("groups", [1, 7, 8, 19])
def test_a_row_is_quantised_in_place_whether_or_not_groups_go_together(groups):
    random = np.random.default_rng(groups)
    floats = (random.normal(size=(groups, 32)) * 10.0 ** random.integers(-3, 4, (groups, 1))).astype(np.float32)
    row = floats.copy()
    quantise(row.ctypes.data, row.ctypes.data, row.size)
    found = np.frombuffer(row, GROUP, groups)

    steps = np.abs(floats).max(1, keepdims=True) / 127
    codes = np.rint(floats / steps)
    np.testing.assert_array_equal(found["codes"], codes)
    np.testing.assert_allclose(found["step"], steps[:, 0], rtol=1e-6)
    np.testing.assert_allclose(found["sum"], -codes.sum(1) * steps[:, 0], rtol=1e-6)
    np.testing.assert_allclose(found["half_sums"], -codes.reshape(groups, 2, 16).sum(2) * steps, rtol=1e-6)
