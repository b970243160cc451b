"""Reads a sub-block of a tile, in any layout, into the codes and scales that a product is made of.

A strip is the rows of a tile that one register holds, and is named by its first row.
"""

from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple, Protocol

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.instruction_set import QUAD_BYTES
from rigtune.engine.kernels.codegen.simd import LANES
from rigtune.engine.kernels.codegen.staging import F32, I8, I16, I32, Pointer, Value, each_byte
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.weights.code_books import book, final_codes, lifted, signed_factor
from rigtune.engine.model.layouts import TILE_ROWS, CodeLayout

SCALE_BITS = {1: I8, 2: I16, 4: I32}  # by the size in bytes


class Scales(NamedTuple):
    """A weight is scale * (code - the layout's zero code) - minimum."""

    scale: Value
    minimum: Value | None


class SubBlock(Protocol):
    def operands(self, strip: Value, quad: int) -> list[Value]:
        """The quad's codes, in the form that the instruction set multiplies."""

    def scales(self, strip: Value, group: int) -> Scales: ...


@dataclass(frozen=True)
class PackedSubBlock:
    weight_type: str
    layout: CodeLayout
    block: Pointer
    start: Pointer
    _entries: dict[tuple[Value, int], Value] = field(default_factory=dict)  # two quads may share one of the book

    @classmethod
    def of(cls, weight_type: str, layout: CodeLayout, tile: Pointer, index: Value) -> "PackedSubBlock":
        block = tile + index // layout.sub_blocks_per_block * layout.block_bytes
        start = block + layout.block_header_bytes + index % layout.sub_blocks_per_block * layout.sub_block_bytes
        return cls(weight_type, layout, block, start)

    def operands(self, strip: Value, quad: int) -> list[Value]:
        codes = final_codes(self.weight_type, self._planes(strip, quad), self._book_entry(strip, quad), quad)
        if self.layout.lift:
            factors = self.start + 4 * quad // self.layout.group_columns * self.layout.group_factor_bytes
            codes = lifted(self.layout, codes, (factors + strip).load(I8, LANES).convert("sext", I32))
        return TARGET.operands(codes, self.layout.code_bits)

    def scales(self, strip: Value, group: int) -> Scales:
        layout = self.layout
        scale = self._scale(0, strip) * self._factor(strip, group, 0) * float(layout.unit)
        return Scales(scale, self._scale(1, strip) * self._factor(strip, group, 1) if layout.minimums else None)

    def _scale(self, index: int, strip: Value) -> Value:
        size = self.layout.scale_bytes
        bits = (self.block + (strip + index * TILE_ROWS) * size).load(SCALE_BITS[size], LANES)
        return scale_from_bits(self.layout, bits)

    def _factor(self, strip: Value, group: int, index: int) -> Value | float:
        layout = self.layout
        factors = self.start + group * layout.group_factor_bytes
        if layout.factor_bits == 8:
            return signed_factor(layout, (factors + strip + index * TILE_ROWS).load(I8, LANES)).convert("sitofp", F32)
        if layout.rows_share_factor_bytes:
            shift = (strip // 16 * 4).convert("trunc", I32)
            halved = (_load_bytes(factors + strip % 16) >> shift) & 15
            return ((halved << 1) | 1).convert("sitofp", F32)
        if layout.factor_bits == 4:
            return ((_load_bytes(factors + strip) >> 4 * index) & 15).convert("sitofp", F32)
        return 1.0

    def _book_entry(self, strip: Value, quad: int) -> Value | None:
        layout = self.layout
        if not layout.index_bits:
            return None
        place = 4 * quad // layout.index_columns
        if (strip, place) not in self._entries:
            places = (place, place ^ 1)
            start = self.start + layout.indices_offset + strip * layout.index_bits // 8
            runs = [start + each * layout.index_run_bytes for each in places]
            entries = TARGET.book_entries(book(self.weight_type), runs, layout.index_bits)
            self._entries.update({(strip, each): entry for each, entry in zip(places, entries, strict=True)})
        return self._entries[strip, place]

    def _planes(self, strip: Value, quad: int) -> Value | None:
        def piece(offset: int, shift: int, width: int, place: int) -> Value:
            word = (self.start + strip * QUAD_BYTES + offset).load(I32, LANES)
            moved = word >> (shift - place) if shift >= place else word << (place - shift)
            return moved & each_byte((2**width - 1) << place)

        return reduce(or_, (piece(*where) for where in self.layout.pieces(quad))) if self.layout.planes else None


def scale_from_bits(layout: CodeLayout, bits: Value) -> Value:
    if layout.exponent_scale:
        return simd.from_exponents(bits)
    return bits.bits_as(F32) if layout.float_scale else simd.from_halves(bits)


def _load_bytes(bytes_at: Pointer) -> Value:
    return bytes_at.load(I8, LANES).convert("zext", I32)
