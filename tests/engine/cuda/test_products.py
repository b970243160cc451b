"""Each weight type's three products on an emulated GPU, against the gguf package."""

import numpy as np
import pytest

from rigtune.engine.cuda.cards import visible_cards
from rigtune.engine.cuda.device import Device
from rigtune.engine.cuda.kernels import rows
from rigtune.engine.cuda.kernels.buffers import LANES_BYTES, NO_ROWS, ROW_WARPS, Rows
from rigtune.engine.cuda.kernels.products import decode, prompt
from rigtune.engine.cuda.kernels.products.product import Matrix, Product
from rigtune.engine.cuda.kernels.routing import Choices, ExpertLists
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.kernels import library
from rigtune.engine.kernels.weights import repack
from rigtune.engine.model.layouts import LAYOUTS, CodeLayout
from support.gpus import GIB, emulating
from support.weights import TYPES, dequantise, random_weights

ROWS, TOKENS = 40, 19  # two tiles and two runs, of which the last are short
COMMON_TYPES = ("F16", "Q4_K", "Q6_K")


def cases():
    for name in TYPES:
        for way in ("decode", "plain", "mma") if isinstance(LAYOUTS[name], CodeLayout) else ("decode", "plain"):
            yield pytest.param(name, way, marks=[] if name in COMMON_TYPES else [pytest.mark.exhaustive])


def placed(device, values):
    address = device.allocate(values.nbytes)
    device.write(address, values)
    return address


@pytest.mark.parametrize(("type_name", "way"), list(cases()))
def test_a_product_is_that_of_the_files_weights(type_name, way):
    layout, random = LAYOUTS[type_name], np.random.default_rng(0)
    columns = 3 * layout.block_columns if isinstance(layout, CodeLayout) else 77  # an odd number of steps
    padded = -(-columns // 32) * 32
    raw = random_weights(type_name, (ROWS, columns), random)
    tiles = np.zeros(2 * layout.tile_bytes(columns), np.uint8)
    library.Kernel(repack.repack, type_name)(tiles.ctypes.data, raw.ctypes.data, ROWS, columns)
    activations = random.integers(-127, 128, (TOKENS, padded)).astype(np.float32)
    activations[:, ::32] = 127  # so that they lose nothing to quantisation
    results = np.empty((TOKENS, 64), np.float32)

    with emulating(GIB), Device(visible_cards()[0]) as device:
        floats = Rows(placed(device, activations), 4 * padded, padded)
        source = Rows(device.allocate(TOKENS * 6 * padded), 6 * padded, padded, codes_offset_bytes=4 * padded)
        out = Rows(device.allocate(results.nbytes), results.strides[0], ROWS)
        matrix = Matrix(placed(device, tiles), 0, 2, layout.tile_bytes(columns), columns, 0, 0, 0.0)
        product = Product(source, 1, matrix, Choices(NO_ROWS, 1, 0), 1.0, NO_ROWS, out, False)
        stream = device.stream()
        copy = {"source": floats, "factors": NO_ROWS, "first_factor": 0, "out": source}
        stream.launch(device.bind(Kernel(rows.multiply, ROW_WARPS), copy), (TOKENS, padded // 32, 1), range(TOKENS))
        if way == "decode":
            kernel = Kernel(decode.multiply_row, decode.DECODE_WARPS, (type_name,))
            launch = device.bind(kernel, {"product": product}, decode.DECODE_WARPS * LANES_BYTES)
            stream.launch(launch, (TOKENS, 2, 1), range(TOKENS))
        else:
            kernel = Kernel(prompt.multiply_run, prompt.PROMPT_WARPS, (type_name, way))
            arguments = {
                "product": product,
                "all_tiles": 2,
                "lists": ExpertLists(0, 0),
                "first_expert": 0,
                "run_turns": 1,
            }
            stream.launch(device.bind(kernel, arguments, prompt.PROMPT_SHARED_BYTES), (1, 1, 1), range(TOKENS))
        stream.finish()
        device.read(out.address, results)

    expected = activations[:, :columns].astype(np.float64) @ dequantise(raw, type_name).T
    np.testing.assert_allclose(results[:, :ROWS], expected, atol=2e-5 * np.abs(expected).max())
    assert not results[:, ROWS:].any()
