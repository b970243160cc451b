"""ik_llama.cpp's own weight types in NumPy, for the gguf package lacks them. A test holds this to ik's dequantiser."""

from typing import NamedTuple

import gguf
import numpy as np


class IkType(NamedTuple):
    type_id: int
    block_bytes: int  # of 256 weights
    row_scale: str = ""  # the dtype of a scale that starts the row. Without one, a 16-bit float starts each block

    @property
    def row_scale_bytes(self):
        return np.dtype(self.row_scale).itemsize if self.row_scale else 0

    def columns(self, row_bytes):
        return (row_bytes - self.row_scale_bytes) // self.block_bytes * 256


IK_TYPES = {
    "IQ2_K": IkType(137, 76),
    "IQ2_KS": IkType(145, 70, "f2"),
    "IQ3_K": IkType(138, 110),
    "IQ4_K": IkType(139, 144),
    "IQ4_KS": IkType(144, 136, "f4"),
    "IQ5_K": IkType(140, 176),
}
_LEVELS_2 = np.array([-31, -13, 1, 17])
_LEVELS_3 = np.array([-63, -40, -23, -10, 1, 13, 28, 47])
_LEVELS_4 = np.array(gguf.quants.IQ4_NL.kvalues)
_STEPS_5 = [12, 11, 11, 9, 9, 9, 8, 7, 7, 7, 6, 6, 6, 6, 6, 5, 6, 6, 6, 6, 6, 7, 7, 8, 8, 9, 9, 10, 10, 12, 12]
_LEVELS_5 = np.cumsum([-126, *_STEPS_5])


def _fields(data, width, run=1):
    """Each run of bytes gives the lowest field of all its bytes, then the next field of all."""
    runs = data.astype(np.int32).reshape(len(data), -1, 1, run)
    return (runs >> np.arange(0, 8, width)[:, None] & 2**width - 1).reshape(len(data), -1)


def _terms(blocks, type_name):
    """Return each group's factor, what it adds to its levels, and each weight's level."""
    if type_name == "IQ2_KS":
        factors = _fields(blocks[:, 2:6], 4) + 16 * _fields(blocks[:, 1:2], 1) - 16
        return factors, 5 * _fields(blocks[:, :1], 1), _LEVELS_2[_fields(blocks[:, 6:], 2, 32)]
    if type_name == "IQ4_KS":
        heads = blocks[:, :8].astype(np.int32)
        return (heads & 254) - 127, 4 * (heads & 1), _LEVELS_4[_fields(blocks[:, 8:], 4, 16)]
    lifts = _fields(blocks[:, 2:4], 1)
    if type_name == "IQ2_K":
        return _fields(blocks[:, 4:12], 4) - 8, 5 * lifts, _LEVELS_2[_fields(blocks[:, 12:], 2, 32)]
    if type_name == "IQ3_K":
        factors = (2 * _fields(blocks[:, 6:14], 4) + 1) * (1 - 2 * _fields(blocks[:, 4:6], 1))
        return factors, 4 * lifts, _LEVELS_3[_fields(blocks[:, 14:78], 2, 32) + 4 * _fields(blocks[:, 78:], 1, 32)]
    factors = _fields(blocks[:, 8:16], 4) + 16 * _fields(blocks[:, 4:8], 2) - 32
    if type_name == "IQ4_K":
        return factors, 4 * lifts, _LEVELS_4[_fields(blocks[:, 16:], 4, 16)]
    return factors, 2 * lifts, _LEVELS_5[_fields(blocks[:, 16:144], 4, 32) + 16 * _fields(blocks[:, 144:], 1, 32)]


def dequantise_ik(raw, type_name):
    kind = IK_TYPES[type_name]
    rows = raw.reshape(-1, raw.shape[-1])
    blocks = rows[:, kind.row_scale_bytes :].reshape(-1, kind.block_bytes)
    if kind.row_scale:
        scales = rows[:, : kind.row_scale_bytes].copy().view(kind.row_scale).repeat(len(blocks) // len(rows), axis=0)
    else:
        scales = blocks[:, :2].copy().view("f2")
    factors, lifts, levels = (term.astype(np.float32) for term in _terms(blocks, type_name))
    weights = (scales.astype(np.float32) * factors)[..., None] * (levels.reshape(*lifts.shape, -1) + lifts[..., None])
    return weights.reshape(*raw.shape[:-1], -1)
