"""Random tensors of any weight type, in a file of their own."""

import math
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from rigtune.engine.model.layouts import LAYOUTS, FloatLayout
from rigtune.engine.model.tensor_types import TYPES_BY_NAME
from rigtune.engine.plan.tensor import Tensor

_DRAWN_BLOCKS = 4096
_LEAST_PEAK = 1 / 32
_MOST_PEAK = 1 / 4
# The gguf package cannot read ik_llama.cpp's types. This is each one's largest factor times its largest level.
_IK_PEAKS = {
    "IQ2_K": 8 * 31,
    "IQ2_KS": 16 * 31,
    "IQ3_K": 31 * 63,
    "IQ4_K": 32 * 127,
    "IQ4_KS": 127 * 127,
    "IQ5_K": 32 * 126,
}


class RandomTensors:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._random = np.random.default_rng(0)
        self._size_bytes = 0

    def floats(self, *shape: int, mean: float = 0.0, spread: float = 1.0) -> Tensor:
        """Shapes are in GGUF's order: columns, rows, experts."""
        values = self._random.normal(mean, spread, math.prod(shape)).astype(np.float32)
        return self._written("F32", shape, values.tobytes())

    def gains(self, *shape: int) -> Tensor:
        return self.floats(*shape, mean=1.0, spread=0.2)

    def matrix(self, weight_type: str, *shape: int) -> Tensor:
        if weight_type in _IK_PEAKS:
            return self._written(weight_type, shape, self._ik_rows(weight_type, shape).tobytes())
        kind = gguf.GGMLQuantizationType[weight_type]
        if isinstance(LAYOUTS[weight_type], FloatLayout):
            values = self._random.normal(0, shape[0] ** -0.5, math.prod(shape)).astype(np.float32)
            return self._written(weight_type, shape, gguf.quants.quantize(values, kind).tobytes())
        block_weights, _ = gguf.GGML_QUANT_SIZES[kind]
        blocks = self._random.choice(_sound_blocks(kind), math.prod(shape) // block_weights)
        return self._written(weight_type, shape, blocks.tobytes())

    def _ik_rows(self, weight_type: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """Random bytes, but for the scale that starts each block, or each row."""
        kind = TYPES_BY_NAME[weight_type]
        rows = self._random.integers(0, 256, (math.prod(shape[1:]), kind.row_bytes(shape[0])), np.uint8)
        scaled = rows if kind.row_scale_bytes else rows.reshape(-1, kind.block_bytes)
        scale_bytes = kind.row_scale_bytes or 2
        scales = self._random.uniform(_LEAST_PEAK, _MOST_PEAK, (len(scaled), 1)) / _IK_PEAKS[weight_type]
        scaled[:, :scale_bytes] = scales.astype(f"f{scale_bytes}").view(np.uint8)
        return rows

    def _written(self, weight_type: str, shape: tuple[int, ...], contents: bytes) -> Tensor:
        with self._path.open("ab") as file:
            file.write(contents)
        tensor = Tensor(f"random {self._size_bytes}", weight_type, shape, self._path, self._size_bytes, len(contents))
        self._size_bytes += len(contents)
        return tensor


@cache
def _sound_blocks(kind: gguf.GGMLQuantizationType) -> NDArray[np.uint8]:
    """Random bytes are a block of any type. These are the ones whose weights are of a usual size."""
    _, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (_DRAWN_BLOCKS, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        peaks = np.abs(gguf.quants.dequantize(blocks, kind)).max(axis=1)
    return blocks[(peaks > _LEAST_PEAK) & (peaks < _MOST_PEAK)]
