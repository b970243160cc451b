"""Reads 32 columns of a GGUF block into the terms of `model.layouts`. A new weight type is one more function here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from rigtune.engine.kernels.codegen.staging import I8, I16, I32, Pointer, Value, each_byte
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.weights.code_books import book
from rigtune.engine.kernels.weights.strip import Strip

Source = Pointer | Strip  # a place in one row's block, or in several rows' at once


@dataclass(frozen=True)
class Unpacked:
    scales: list[Value]  # the block's scale, then its minimum if it has one, as stored. None if its row has the scale
    quads: list[Value]  # eight words of four unsigned codes
    factors: list[list[Value]] = field(default_factory=list)  # bytes, per group: scale factor, then minimum factor
    indices: list[Value] = field(default_factory=list)  # into the type's book


def _bits(at: Source, shift: int, width: int, words: int = 8) -> list[Value]:
    """Take the same bit field from each of 4 * `words` bytes."""
    return [((at + 4 * word).load(I32) >> shift) & each_byte(2**width - 1) for word in range(words)]


def _nibble_pairs(at: Source) -> list[Value]:
    """Sixteen bytes hold columns 0-15 in their low nibbles and 16-31 in their high ones."""
    return _bits(at, 0, 4, 4) + _bits(at, 4, 4, 4)


def _two_bit_codes(at: Source, sub_block: int) -> list[Value]:
    """Four sub-blocks share each 32 bytes."""
    return _bits(at + sub_block // 4 * 32, sub_block % 4 * 2, 2)


def _bit_per_column(word: Value) -> list[Value]:
    # The product copies a nibble's bit n to bit 8n.
    return [(((word >> 4 * quad) & 15) * 0x00204081) & each_byte(1) for quad in range(8)]


def _joined(low: list[Value], high: list[Value], low_bits: int) -> list[Value]:
    return [below | (above << low_bits) for below, above in zip(low, high, strict=True)]


def _scale_and_added_minimum(block: Source) -> list[Value]:
    return [block.load(I16), (block + 2).load(I16) ^ 0x8000]  # layouts subtract their minimum


def _six_bit_factors(at: Source, sub_block: int) -> list[Value]:
    """Twelve bytes: four scales and four minimums, whose top bits complete the nibbles of the other four pairs."""
    if sub_block < 4:
        return [(at + sub_block + 4 * which).load(I8) & 63 for which in range(2)]
    nibbles = (at + sub_block + 4).load(I8)
    return [
        ((nibbles >> 4 * which) & 15) | ((at + (sub_block - 4 + 4 * which)).load(I8) >> 6 << 4) for which in range(2)
    ]


def _q4_0(block: Source, sub_block: int) -> Unpacked:
    return Unpacked([block.load(I16)], _nibble_pairs(block + 2))


def _q4_1(block: Source, sub_block: int) -> Unpacked:
    return Unpacked(_scale_and_added_minimum(block), _nibble_pairs(block + 4))


def _q5_0(block: Source, sub_block: int) -> Unpacked:
    return Unpacked([block.load(I16)], _joined(_nibble_pairs(block + 6), _bit_per_column((block + 2).load(I32)), 4))


def _q5_1(block: Source, sub_block: int) -> Unpacked:
    return Unpacked(
        _scale_and_added_minimum(block), _joined(_nibble_pairs(block + 8), _bit_per_column((block + 4).load(I32)), 4)
    )


def _q8_0(block: Source, sub_block: int) -> Unpacked:
    return Unpacked([block.load(I16)], [quad ^ each_byte(128) for quad in _bits(block + 2, 0, 8)])


def _q2_k(block: Source, sub_block: int) -> Unpacked:
    """16 bytes of factors, 64 of codes, scale, minimum."""
    pairs = [(block + (2 * sub_block + group)).load(I8) for group in range(2)]
    quads = _two_bit_codes(block + 16, sub_block)
    return Unpacked([(block + 80).load(I16), (block + 82).load(I16)], quads, [[pair & 15, pair >> 4] for pair in pairs])


def _q3_k(block: Source, sub_block: int) -> Unpacked:
    """32 bytes of high bits, 64 of low bits, 12 of six-bit factors, scale."""

    def factor(group: int) -> Value:
        low = ((block + (96 + group % 8)).load(I8) >> group // 8 * 4) & 15
        high = ((block + (104 + group % 4)).load(I8) >> group // 4 * 2) & 3
        return (low | (high << 4)) - 32

    quads = _joined(_two_bit_codes(block + 32, sub_block), _bits(block, sub_block, 1), 2)
    return Unpacked([(block + 108).load(I16)], quads, [[factor(2 * sub_block)], [factor(2 * sub_block + 1)]])


def _q4_k(block: Source, sub_block: int) -> Unpacked:
    """Scale, minimum, 12 bytes of factors, 128 of codes."""
    quads = _bits(block + (16 + sub_block // 2 * 32), sub_block % 2 * 4, 4)
    return Unpacked([block.load(I16), (block + 2).load(I16)], quads, [_six_bit_factors(block + 4, sub_block)])


def _q5_k(block: Source, sub_block: int) -> Unpacked:
    """Scale, minimum, 12 bytes of factors, 32 of high bits, 128 of low bits."""
    quads = _joined(_bits(block + (48 + sub_block // 2 * 32), sub_block % 2 * 4, 4), _bits(block + 16, sub_block, 1), 4)
    return Unpacked([block.load(I16), (block + 2).load(I16)], quads, [_six_bit_factors(block + 4, sub_block)])


def _q6_k(block: Source, sub_block: int) -> Unpacked:
    """128 bytes of low bits, 64 of high bits, 16 of factors, scale."""
    half, quarter = divmod(sub_block, 4)
    low = _bits(block + (64 * half + quarter % 2 * 32), quarter // 2 * 4, 4)
    high = _bits(block + (128 + 32 * half), quarter * 2, 2)
    factors = [[(block + (192 + 2 * sub_block + group)).load(I8)] for group in range(2)]
    return Unpacked([(block + 208).load(I16)], _joined(low, high, 4), factors)


def _mxfp4(block: Source, sub_block: int) -> Unpacked:
    return Unpacked([block.load(I8)], _nibble_pairs(block + 1))


def _iq4_xs(block: Source, sub_block: int) -> Unpacked:
    """Scale, 2 bytes of the factors' high bits, 4 of their low bits, 128 of codes."""
    low = _field(block + 4, 4, sub_block)
    high = _field(block + 2, 2, sub_block)
    factor = ((low | (high << 4)) - 32).convert("trunc", I8)
    return Unpacked([block.load(I16)], _nibble_pairs(block + (8 + 16 * sub_block)), [[factor]])


def _field(at: Source, width: int, index: int) -> Value:
    """One of a row of bit fields, none of which crosses a byte's end."""
    byte, shift = divmod(index * width, 8)
    return ((at + byte).load(I8).convert("zext", I32) >> shift) & (2**width - 1)


def _odd(*halved: Value) -> list[list[Value]]:
    return [[(value * 2 + 1).convert("trunc", I8)] for value in halved]


def _signs(word: Value) -> list[Value]:
    return [quad << 3 for quad in _bit_per_column(word)]


def _even_signs(sevens: list[Value]) -> list[Value]:
    """Seven signs are stored of each eight, since an even number are negative."""

    def completed(seven: Value) -> Value:
        return seven | ((reduce(lambda bits, shift: bits ^ (bits >> shift), (4, 2, 1), seven) & 1) << 7)

    return _signs(reduce(or_, (completed(seven & 127) << 8 * index for index, seven in enumerate(sevens))))


def _signs_and_factor(at: Source) -> tuple[list[Value], list[list[Value]]]:
    return _even_signs([at.load(I32) >> 7 * index for index in range(4)]), _odd(at.load(I32) >> 28)


def _iq2_xxs(block: Source, sub_block: int) -> Unpacked:
    """Scale, then for each sub-block 4 indices and a word of signs and factor."""
    at = block + (2 + 8 * sub_block)
    return Unpacked([block.load(I16)], *_signs_and_factor(at + 4), [_field(at, 8, index) for index in range(4)])


def _iq2_xs(block: Source, sub_block: int) -> Unpacked:
    """Scale, 32 times a 9-bit index under 7 signs, 8 bytes of factors."""
    words = [(block + (2 + 8 * sub_block + 2 * index)).load(I16).convert("zext", I32) for index in range(4)]
    factors = _odd(*(_field(block + 66, 4, 2 * sub_block + group) for group in range(2)))
    return Unpacked([block.load(I16)], _even_signs([word >> 9 for word in words]), factors, [w & 511 for w in words])


def _iq2_s(block: Source, sub_block: int) -> Unpacked:
    """Scale, 32 low bytes of indices, 32 of signs, 8 of high bits, 8 of factors."""
    indices = [
        _field(block + 2, 8, at) | (_field(block + 66, 2, at) << 8) for at in range(4 * sub_block, 4 * sub_block + 4)
    ]
    factors = _odd(*(_field(block + 74, 4, 2 * sub_block + group) for group in range(2)))
    return Unpacked([block.load(I16)], _signs((block + (34 + 4 * sub_block)).load(I32)), factors, indices)


def _iq3_xxs(block: Source, sub_block: int) -> Unpacked:
    """Scale, 64 indices, 8 words of signs and factor."""
    indices = [_field(block + 2, 8, at) for at in range(8 * sub_block, 8 * sub_block + 8)]
    return Unpacked([block.load(I16)], *_signs_and_factor(block + (66 + 4 * sub_block)), indices)


def _iq3_s(block: Source, sub_block: int) -> Unpacked:
    """Scale, 64 low bytes of indices, 8 of high bits, 32 of signs, 4 of factors. Magnitudes are odd, up to 15."""
    indices = [
        _field(block + 2, 8, at) | (_field(block + 66, 1, at) << 8) for at in range(8 * sub_block, 8 * sub_block + 8)
    ]
    negatives = _bit_per_column((block + (74 + 4 * sub_block)).load(I32))
    quads = [
        (TARGET.gather(book("IQ3_S"), index) | each_byte(8)) ^ (negative * 15)
        for index, negative in zip(indices, negatives, strict=True)
    ]
    return Unpacked([block.load(I16)], quads, _odd(_field(block + 106, 4, sub_block)))


def _iq1_s(block: Source, sub_block: int) -> Unpacked:
    """Scale, 32 low bytes of indices, then for each sub-block 4 times 3 high bits, a factor and the shift's sign."""
    rest = (block + (34 + 2 * sub_block)).load(I16).convert("zext", I32)
    indices = [
        _field(block + 2, 8, 4 * sub_block + at) | (((rest >> 3 * at) & 7) << 8) | (rest >> 15 << 11) for at in range(4)
    ]
    return Unpacked([block.load(I16)], [], _odd((rest >> 12) & 7), indices)


def _iq1_m(block: Source, sub_block: int) -> Unpacked:
    """32 low bytes of indices, 16 of high bits and shifts' signs, 4 words of factors under a nibble of the scale."""
    words = [(block + (48 + 2 * index)).load(I16) for index in range(4)]
    scale = reduce(or_, (word >> 12 << 4 * index for index, word in enumerate(words)))
    factors = _odd(*((words[sub_block // 2] >> (6 * (sub_block % 2) + 3 * group)) & 7 for group in range(2)))
    indices = [
        _field(block, 8, at) | (_field(block + 32, 4, at) << 8) for at in range(4 * sub_block, 4 * sub_block + 4)
    ]
    return Unpacked([scale], [], factors, indices)


def _with_lift(factor: Value, lift_bit: Value) -> list[Value]:
    return [((factor << 1) | lift_bit).convert("trunc", I8)]


def _lifted_halves(block: Source, sub_block: int, factor_of: Callable[[int], Value]) -> list[list[Value]]:
    """The factors of two groups. A bit for each of the 16 groups follows the block's scale."""
    return [_with_lift(factor_of(group), _field(block + 2, 1, group)) for group in (2 * sub_block, 2 * sub_block + 1)]


def _iq2_k(block: Source, sub_block: int) -> Unpacked:
    """Scale, 2 bytes of lifts, 8 of factors, 64 of codes."""
    factors = _lifted_halves(block, sub_block, lambda group: _field(block + 4, 4, group) - 8)
    return Unpacked([block.load(I16)], _two_bit_codes(block + 12, sub_block), factors)


def _iq2_ks(block: Source, sub_block: int) -> Unpacked:
    """A byte of lifts, one of the factors' high bits, 4 of their low bits, 64 of codes."""
    factor = (_field(block + 2, 4, sub_block) | (_field(block + 1, 1, sub_block) << 4)) - 16
    return Unpacked([], _two_bit_codes(block + 6, sub_block), [_with_lift(factor, _field(block, 1, sub_block))])


def _iq3_k(block: Source, sub_block: int) -> Unpacked:
    """Scale, 2 bytes of lifts, 2 of the factors' signs, 8 of their odd magnitudes, 64 of low bits, 32 of high bits."""

    def factor(group: int) -> Value:
        magnitude = _field(block + 6, 4, group) * 2 + 1
        return magnitude.where(_field(block + 4, 1, group) < 1, magnitude * -1)

    quads = _joined(_two_bit_codes(block + 14, sub_block), _bits(block + 78, sub_block, 1), 2)
    return Unpacked([block.load(I16)], quads, _lifted_halves(block, sub_block, factor))


def _lifted_six_bit_factors(block: Source, sub_block: int) -> list[list[Value]]:
    """After the scale and the lifts: 4 bytes of high bits, 8 of low bits."""

    def factor(group: int) -> Value:
        return (_field(block + 8, 4, group) | (_field(block + 4, 2, group) << 4)) - 32

    return _lifted_halves(block, sub_block, factor)


def _iq4_k(block: Source, sub_block: int) -> Unpacked:
    """Scale, 2 bytes of lifts, 12 of factors, 128 of codes."""
    quads = _nibble_pairs(block + (16 + 16 * sub_block))
    return Unpacked([block.load(I16)], quads, _lifted_six_bit_factors(block, sub_block))


def _iq4_ks(block: Source, sub_block: int) -> Unpacked:
    """8 odd factors, each 128 too large and with its lift for a low bit, then 128 bytes of codes."""
    return Unpacked([], _nibble_pairs(block + (8 + 16 * sub_block)), [[(block + sub_block).load(I8) ^ 128]])


def _iq5_k(block: Source, sub_block: int) -> Unpacked:
    """Scale, 2 bytes of lifts, 12 of factors, 128 of low bits, 32 of high bits."""
    low = _bits(block + (16 + sub_block // 2 * 32), sub_block % 2 * 4, 4)
    quads = _joined(low, _bits(block + 144, sub_block, 1), 4)
    return Unpacked([block.load(I16)], quads, _lifted_six_bit_factors(block, sub_block))


UNPACKERS: dict[str, Callable[[Source, int], Unpacked]] = {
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
    "MXFP4": _mxfp4,
    "IQ4_NL": _q4_0,
    "IQ4_XS": _iq4_xs,
    "IQ3_S": _iq3_s,
    "IQ3_XXS": _iq3_xxs,
    "IQ2_XXS": _iq2_xxs,
    "IQ2_XS": _iq2_xs,
    "IQ2_S": _iq2_s,
    "IQ1_S": _iq1_s,
    "IQ1_M": _iq1_m,
    "IQ2_K": _iq2_k,
    "IQ2_KS": _iq2_ks,
    "IQ3_K": _iq3_k,
    "IQ4_K": _iq4_k,
    "IQ4_KS": _iq4_ks,
    "IQ5_K": _iq5_k,
}
