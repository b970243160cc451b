"""Every weight type, from the file's bytes to products, against the gguf package or the NumPy form of ik's."""

import ctypes
import mmap

import numpy as np
import pytest

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.weights import repack
from rigtune.engine.kernels.weights.tile_product import tile_product
from rigtune.engine.model.layouts import LAYOUTS, TILE_ROWS, CodeLayout
from support.weights import GGUF_TYPES, TYPES, block_sizes, dequantise, random_weights, set_scales

COLUMNS = 512
# Each takes seconds to compile, so one of ik's stands for the rest.
COMPILED_TYPES = [
    pytest.param(name, marks=[] if name in (*GGUF_TYPES, "IQ4_KS") else [pytest.mark.exhaustive]) for name in TYPES
]


def quantise(out, row, count):
    vectors.quantise(out, row, count)


def multiply(type_name, raw, activations):
    tile = np.zeros(LAYOUTS[type_name].tile_bytes(COLUMNS), np.uint8)
    Kernel(repack.repack, weight_type=type_name)(tile.ctypes.data, raw.ctypes.data, len(raw), COLUMNS)
    rows = activations = activations.astype(np.float32)
    if isinstance(LAYOUTS[type_name], CodeLayout):
        rows = np.zeros((len(activations), COLUMNS // 32 * vectors.CODES_BYTES), np.uint8)
        Kernel(quantise)(rows.ctypes.data, activations.ctypes.data, activations.size)
    inputs, out = np.array([row.ctypes.data for row in rows]), np.full((len(rows), TILE_ROWS), np.nan, np.float32)
    Kernel(tile_product, type_name, TARGET.prefetch)(
        tile.ctypes.data, COLUMNS, inputs.ctypes.data, len(rows), out.ctypes.data, out.strides[0]
    )
    return out


def whole_activations(count, random):
    """Whole numbers that reach 127 in every group, and so lose nothing to quantisation."""
    activations = random.integers(-127, 128, (count, COLUMNS))
    activations[:, ::32] = 127
    return activations


def test_every_layout_is_tested():
    assert set(TYPES) == set(LAYOUTS)


@pytest.mark.parametrize("type_name", COMPILED_TYPES)
def test_a_row_expands_to_what_gguf_gives(type_name):
    raw, floats = random_weights(type_name, (1, 4096), np.random.default_rng(0)), np.empty(4096, np.float32)
    Kernel(repack.expand, weight_type=type_name)(floats.ctypes.data, raw.ctypes.data, len(floats))
    np.testing.assert_array_equal(floats, dequantise(raw, type_name)[0])


@pytest.mark.parametrize("type_name", TYPES)
def test_repacking_adds_at_most_a_quarter(type_name):
    block_weights, block_bytes = block_sizes(type_name, COLUMNS)
    assert LAYOUTS[type_name].tile_bytes(COLUMNS) <= 1.25 * TILE_ROWS * COLUMNS // block_weights * block_bytes


def test_every_16_bit_float_expands_exactly():
    halves, floats = np.arange(2**16, dtype=np.uint16).view(np.float16), np.empty(2**16, np.float32)
    Kernel(repack.expand, weight_type="F16")(floats.ctypes.data, halves.ctypes.data, len(halves))
    np.testing.assert_array_equal(floats, halves.astype(np.float32))


@pytest.mark.parametrize("type_name", COMPILED_TYPES)
def test_a_tile_holds_every_weight_and_zeros_past_the_last_row(type_name):
    raw = random_weights(type_name, (29, COLUMNS), np.random.default_rng(1))
    held = multiply(type_name, raw, np.eye(COLUMNS)).T
    np.testing.assert_allclose(held[:29], dequantise(raw, type_name), rtol=0, atol=4e-6)
    assert not held[29:].any()


@pytest.mark.parametrize("type_name", ["F32", "F16"])
@pytest.mark.parametrize("columns", [1, 3, 8, 21])
def test_floats_of_any_width_are_transposed(type_name, columns):
    rows = np.random.default_rng(3).normal(size=(40, columns)).astype("f4" if type_name == "F32" else "f2")
    tiles = np.zeros((2, columns, TILE_ROWS), rows.dtype)
    Kernel(repack.repack, weight_type=type_name)(tiles.ctypes.data, rows.ctypes.data, len(rows), columns)
    np.testing.assert_array_equal(tiles.transpose(0, 2, 1).reshape(-1, columns), np.pad(rows, ((0, 24), (0, 0))))


@pytest.mark.parametrize("type_name", COMPILED_TYPES)
def test_repacking_reads_nothing_outside_its_rows(type_name):
    raw = random_weights(type_name, (3, 256), np.random.default_rng(4))
    size_bytes, page = LAYOUTS[type_name].tile_bytes(256), mmap.PAGESIZE
    fenced = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    for fence in (0, 2 * page):  # touching either kills the process
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fenced.ctypes.data + fence), page, 0) == 0
    first, last = np.zeros((2, size_bytes), np.uint8)
    for start, tile in ((page, first), (2 * page - raw.nbytes, last)):
        fenced[start : start + raw.nbytes] = raw.view(np.uint8).ravel()
        Kernel(repack.repack, weight_type=type_name)(tile.ctypes.data, fenced.ctypes.data + start, 3, 256)
    np.testing.assert_array_equal(first, last)


@pytest.mark.parametrize("type_name", COMPILED_TYPES)
def test_products_are_right_and_the_same_in_any_company(type_name):
    random = np.random.default_rng(2)
    raw, activations = random_weights(type_name, (TILE_ROWS, COLUMNS), random), whole_activations(23, random)
    together = multiply(type_name, raw, activations)
    np.testing.assert_allclose(together, activations @ dequantise(raw, type_name).T, rtol=0, atol=0.02)
    for count in range(1, 23):
        np.testing.assert_array_equal(multiply(type_name, raw, activations[-count:]), together[-count:])


@pytest.mark.parametrize("type_name", COMPILED_TYPES[3:])
@pytest.mark.parametrize("byte", [0x00, 0x7F, 0x80, 0xFF])
def test_extreme_codes_do_not_overflow(type_name, byte):
    block_weights, block_bytes = block_sizes(type_name, COLUMNS)
    blocks = np.full((TILE_ROWS * COLUMNS // block_weights, block_bytes), byte, np.uint8)
    set_scales(blocks, type_name, np.ones(len(blocks)))
    raw, activations = blocks.reshape(TILE_ROWS, -1), np.array([[127] * COLUMNS, [-127] * COLUMNS] * 12)[:23]
    np.testing.assert_allclose(
        multiply(type_name, raw, activations), activations @ dequantise(raw, type_name).T, rtol=1e-5
    )
