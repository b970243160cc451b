"""Vector operations for staged code. Everything that differs between instruction sets is here."""

import math
from collections.abc import Callable

import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils

from rigtune.engine.kernels.codegen.staging import F16, F32, I8, I16, I32, I64, Pointer, Value, call
from rigtune.engine.kernels.codegen.target import AVX2, AVX512, AVX512_VNNI, NATIVE_HALVES, PORTABLE, TARGET
from rigtune.engine.model.layouts import FloatLayout

LANES = TARGET.lanes
LINE_BYTES = 64
MAX_ACTIVATION_CODE = 127
ROUNDER = 1.5 * 2**23  # adding it leaves a float's nearest integer in the low bits
# Without VNNI: the instructions that multiply neighbouring bytes and add them, and that do so for 16-bit words.
_PAIR_SUMS = {
    AVX2: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    AVX512: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
}


def constant(near: Value | Pointer, element: ir.Type, number: float, lanes: int = 0) -> Value:
    scalar = Value(near.builder, element(number))
    return scalar.spread(lanes) if lanes else scalar


def each_byte(byte: int) -> int:
    return byte * 0x01010101


def fma(left: Value, right: Value | float, addend: Value | float) -> Value:
    name = f"llvm.fmuladd.v{left.lanes}f32" if left.lanes else "llvm.fmuladd.f32"
    return call(name, left.type, left, left.like(right), left.like(addend))


def larger(left: Value, right: Value) -> Value:
    return left.where(right < left, right)


def magnitude(value: Value) -> Value:
    return (value.bits_as(I32) & 0x7FFFFFFF).bits_as(F32)


def from_halves(halves: Value) -> Value:
    """Widen the bits of 16-bit floats."""
    if NATIVE_HALVES:
        return halves.bits_as(F16).convert("fpext", F32)
    bits = halves.convert("zext", I32)
    shifted = (bits & 0x7FFF) << 13
    finite = (shifted.bits_as(F32) * 2.0**112).bits_as(I32)  # the product moves the exponent's bias from 15 to 127
    return (finite.where(shifted < 0x7C00 << 13, shifted | 0x7F800000) | ((bits & 0x8000) << 16)).bits_as(F32)


def to_halves(floats: Value) -> Value:
    """Round to the bits of 16-bit floats, saturating so that a KV cache never holds an infinity."""
    size = magnitude(floats)
    size = size.where(size < 65504.0, 65504.0)
    sign = floats.bits_as(I32) & -(2**31)
    if NATIVE_HALVES:
        return (size.bits_as(I32) | sign).bits_as(F32).convert("fptrunc", F16).bits_as(I16)
    bits = (size * 2.0**-112).bits_as(I32)
    return (((bits + 0xFFF + ((bits >> 13) & 1)) >> 13) | (sign >> 16)).convert("trunc", I16)


def load_floats(layout: FloatLayout, at: Pointer, lanes: int = 0) -> Value:
    if layout.weight_bytes == 4:
        return at.load(F32, lanes)
    halves = at.load(I16, lanes)
    return (halves.convert("zext", I32) << 16).bits_as(F32) if layout.brain_float else from_halves(halves)


def from_exponents(exponents: Value) -> Value:
    """Return 2 ** (byte - 128), or 0 for the two bytes that would give slow subnormal numbers."""
    wide = exponents.convert("zext", I32)
    return ((larger(wide, wide.like(1)) - 1) << 23).bits_as(F32)


def gather(table: tuple[int, ...], indices: Value) -> Value:
    """Return the 32-bit word at each index of a constant table."""
    builder, name, kind = indices.builder, f"table.{hash(table):x}", ir.ArrayType(I32, len(table))
    known = builder.module.globals.get(name) or cgutils.global_constant(builder.module, name, kind(list(table)))
    start = Pointer(builder, builder.bitcast(known, I8.as_pointer()))
    if not indices.lanes:
        return (start + indices.convert("zext", I64) * 4).load(I32)
    if TARGET is AVX2:
        every_lane, stride = indices.like(-1), constant(start, I8, 4)
        return call("llvm.x86.avx2.gather.d.d.256", indices.type, indices.like(0), start, indices, every_lane, stride)
    if TARGET is not PORTABLE:
        every_lane, stride = constant(start, ir.IntType(1), 1, LANES), constant(start, I32, 4)
        name = "llvm.x86.avx512.mask.gather.dpi.512"
        return call(name, indices.type, indices.like(0), start, indices, every_lane, stride)
    return _each_lane(indices, lambda index: gather(table, index))


def look_up(levels: tuple[int, ...], codes: Value) -> Value:
    """Replace each byte of the words by one of 16 levels."""
    if codes.lanes and TARGET is not PORTABLE:
        table = codes.wrap(codes.bits_as(I8).type(list(levels) * (LANES // 4)))
        name = "llvm.x86.avx2.pshuf.b" if TARGET is AVX2 else "llvm.x86.avx512.pshuf.b.512"
        return call(name, table.type, table, codes.bits_as(I8)).bits_as(I32)
    pairs = tuple(low | high << 16 for high in levels for low in levels)
    joined = codes | (codes >> 12)  # the nibbles of bytes 0 and 2 in one byte, and of 1 and 3 in the next
    return gather(pairs, joined & 255) | (gather(pairs, (joined >> 8) & 255) << 8)


def _each_lane(values: Value, change: Callable[[Value], Value]) -> Value:
    builder, result = values.builder, values.llvm
    for lane in map(I32, range(values.lanes)):
        result = builder.insert_element(
            result, change(values.wrap(builder.extract_element(values.llvm, lane))).llvm, lane
        )
    return values.wrap(result)


def exp(power: Value) -> Value:
    """Good to 3e-7. Below -60 it gives 0, which keeps slow subnormal numbers out of later products."""
    clamped = larger(power.where(power < 80.0, 80.0), power.like(-60.0))
    shifted = fma(clamped, 1 / math.log(2), ROUNDER)
    doublings = shifted - ROUNDER
    log2_high = 0.693359375  # few bits, so that its product is exact
    rest = fma(doublings, log2_high - math.log(2), fma(doublings, -log2_high, clamped))
    series = rest.like(1 / math.factorial(6))
    for order in reversed(range(6)):
        series = fma(series, rest, 1 / math.factorial(order))
    result = (series.bits_as(I32) + (shifted.bits_as(I32) << 23)).bits_as(F32)
    return result.like(0.0).where(power < -60.0, result)


def _opaque(value: Value) -> Value:
    """Keep LLVM from regrouping a running sum into a tree, which needs more registers than there are."""
    return value.wrap(
        value.builder.asm(ir.FunctionType(value.type, [value.type]), "", "=v,0", [value.llvm], side_effect=True)
    )


class QuadSums:
    """Per lane, a running sum of unsigned weight codes times signed activation codes, four bytes at a time."""

    def __init__(self, near: Pointer, code_bits: int) -> None:
        self._total = constant(near, I32, 0, LANES)
        # Pairs of products are summed in 16 bits. Codes of 8 bits would saturate that, so they go in as two nibbles.
        self._split = self.registers(code_bits) == 2
        largest_pair = 2 * MAX_ACTIVATION_CODE * (15 if self._split else 2**code_bits - 1)
        self._room = (2**15 - 1) // largest_pair
        self._narrow: list[Value] = []
        self._narrow_terms = 0

    @staticmethod
    def registers(code_bits: int) -> int:
        return 2 if TARGET in _PAIR_SUMS and code_bits == 8 else 1

    def add(self, codes: Value, activations: Value) -> None:
        if TARGET is AVX512_VNNI:
            if llvmlite.binding.llvm_version_info[0] >= 22:  # the operands became vectors of bytes
                codes, activations = codes.bits_as(I8), activations.bits_as(I8)
            self._total = call("llvm.x86.avx512.vpdpbusd.512", self._total.type, self._total, codes, activations)
        elif TARGET in _PAIR_SUMS:
            self._add_narrow(codes, activations)
        else:
            codes, activations = codes.bits_as(I16), activations.bits_as(I16)
            for products in (
                (codes & 255) * (activations << 8).shift_signed(8),
                (codes >> 8) * activations.shift_signed(8),
            ):
                pairs = products.bits_as(I32)
                self._total += (pairs << 16).shift_signed(16) + pairs.shift_signed(16)

    def total(self) -> Value:
        self._widen()
        return self._total

    def _add_narrow(self, codes: Value, activations: Value) -> None:
        parts = [codes & each_byte(15), (codes >> 4) & each_byte(15)] if self._split else [codes]
        words = codes.bits_as(I16).type
        pairs = [call(_PAIR_SUMS[TARGET][0], words, p.bits_as(I8), activations.bits_as(I8)) for p in parts]
        if self._narrow:
            pairs = [_opaque(total + pair) for total, pair in zip(self._narrow, pairs, strict=True)]
        self._narrow = pairs
        self._narrow_terms += 1
        if self._narrow_terms == self._room:
            self._widen()

    def _widen(self) -> None:
        for narrow, worth in zip(self._narrow, (1, 16), strict=False):
            self._total += call(_PAIR_SUMS[TARGET][1], self._total.type, narrow, narrow.like(worth))
        self._narrow, self._narrow_terms = [], 0
