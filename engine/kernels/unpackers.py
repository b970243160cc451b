"""Reads 32 columns of a GGUF block into the terms of `model.layouts`. A new weight type is one more function here."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rigtune.engine.kernels.simd import each_byte
from rigtune.engine.kernels.staging import I8, I16, I32, Pointer, Value


@dataclass(frozen=True)
class Unpacked:
    halves: list[Value]  # the block's scale, then its minimum if it has one, as the bits of 16-bit floats
    quads: list[Value]  # eight words of four unsigned codes
    factors: list[list[Value]] = field(default_factory=list)  # bytes, per group: scale factor, then minimum factor


def _bits(at: Pointer, shift: int, width: int, words: int = 8) -> list[Value]:
    """Take the same bit field from each of 4 * `words` bytes."""
    return [((at + 4 * word).load(I32) >> shift) & each_byte(2**width - 1) for word in range(words)]


def _nibble_pairs(at: Pointer) -> list[Value]:
    """Sixteen bytes hold columns 0-15 in their low nibbles and 16-31 in their high ones."""
    return _bits(at, 0, 4, 4) + _bits(at, 4, 4, 4)


def _bit_per_column(at: Pointer) -> list[Value]:
    # The product copies a nibble's bit n to bit 8n.
    return [(((at.load(I32) >> 4 * quad) & 15) * 0x00204081) & each_byte(1) for quad in range(8)]


def _joined(low: list[Value], high: list[Value], low_bits: int) -> list[Value]:
    return [below | (above << low_bits) for below, above in zip(low, high, strict=True)]


def _scale_and_added_minimum(block: Pointer) -> list[Value]:
    return [block.load(I16), (block + 2).load(I16) ^ 0x8000]  # layouts subtract their minimum


def _six_bit_factors(at: Pointer, step: int) -> list[Value]:
    """Twelve bytes: four scales and four minimums, whose top bits complete the nibbles of the other four pairs."""
    if step < 4:
        return [(at + step + 4 * which).load(I8) & 63 for which in range(2)]
    nibbles = (at + step + 4).load(I8)
    return [((nibbles >> 4 * which) & 15) | ((at + (step - 4 + 4 * which)).load(I8) >> 6 << 4) for which in range(2)]


def _q4_0(block: Pointer, step: int) -> Unpacked:
    return Unpacked([block.load(I16)], _nibble_pairs(block + 2))


def _q4_1(block: Pointer, step: int) -> Unpacked:
    return Unpacked(_scale_and_added_minimum(block), _nibble_pairs(block + 4))


def _q5_0(block: Pointer, step: int) -> Unpacked:
    return Unpacked([block.load(I16)], _joined(_nibble_pairs(block + 6), _bit_per_column(block + 2), 4))


def _q5_1(block: Pointer, step: int) -> Unpacked:
    return Unpacked(_scale_and_added_minimum(block), _joined(_nibble_pairs(block + 8), _bit_per_column(block + 4), 4))


def _q8_0(block: Pointer, step: int) -> Unpacked:
    return Unpacked([block.load(I16)], [quad ^ each_byte(128) for quad in _bits(block + 2, 0, 8)])


def _q2_k(block: Pointer, step: int) -> Unpacked:
    """16 bytes of factors, 64 of codes, scale, minimum."""
    pairs = [(block + (2 * step + group)).load(I8) for group in range(2)]
    quads = _bits(block + (16 + step // 4 * 32), step % 4 * 2, 2)
    return Unpacked([(block + 80).load(I16), (block + 82).load(I16)], quads, [[pair & 15, pair >> 4] for pair in pairs])


def _q3_k(block: Pointer, step: int) -> Unpacked:
    """32 bytes of high bits, 64 of low bits, 12 of six-bit factors, scale."""

    def factor(group: int) -> Value:
        low = ((block + (96 + group % 8)).load(I8) >> group // 8 * 4) & 15
        high = ((block + (104 + group % 4)).load(I8) >> group // 4 * 2) & 3
        return (low | (high << 4)) - 32

    quads = _joined(_bits(block + (32 + step // 4 * 32), step % 4 * 2, 2), _bits(block, step, 1), 2)
    return Unpacked([(block + 108).load(I16)], quads, [[factor(2 * step)], [factor(2 * step + 1)]])


def _q4_k(block: Pointer, step: int) -> Unpacked:
    """Scale, minimum, 12 bytes of factors, 128 of codes."""
    quads = _bits(block + (16 + step // 2 * 32), step % 2 * 4, 4)
    return Unpacked([block.load(I16), (block + 2).load(I16)], quads, [_six_bit_factors(block + 4, step)])


def _q5_k(block: Pointer, step: int) -> Unpacked:
    """Scale, minimum, 12 bytes of factors, 32 of high bits, 128 of low bits."""
    quads = _joined(_bits(block + (48 + step // 2 * 32), step % 2 * 4, 4), _bits(block + 16, step, 1), 4)
    return Unpacked([block.load(I16), (block + 2).load(I16)], quads, [_six_bit_factors(block + 4, step)])


def _q6_k(block: Pointer, step: int) -> Unpacked:
    """128 bytes of low bits, 64 of high bits, 16 of factors, scale."""
    half, quarter = divmod(step, 4)
    low = _bits(block + (64 * half + quarter % 2 * 32), quarter // 2 * 4, 4)
    high = _bits(block + (128 + 32 * half), quarter * 2, 2)
    factors = [[(block + (192 + 2 * step + group)).load(I8)] for group in range(2)]
    return Unpacked([(block + 208).load(I16)], _joined(low, high, 4), factors)


UNPACKERS: dict[str, Callable[[Pointer, int], Unpacked]] = {
    "Q4_0": _q4_0,
    "Q4_1": _q4_1,
    "Q5_0": _q5_0,
    "Q5_1": _q5_1,
    "Q8_0": _q8_0,
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": _q4_k,
    "Q5_K": _q5_k,
    "Q6_K": _q6_k,
}
