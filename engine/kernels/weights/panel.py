"""A panel is some columns of a tile, unpacked into the L1 cache, so that many tokens pay for the unpacking once.

A sub-block of it is fields of a word for each row: every operand of every quad, then each group's scale and minimum.
"""

from dataclasses import dataclass

from rigtune.engine.kernels.codegen.instruction_set import QUAD_BYTES
from rigtune.engine.kernels.codegen.simd import LANES
from rigtune.engine.kernels.codegen.staging import F32, I32, Pointer, Value, loop, stack_memory
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.weights.tile_reading import Scales, SubBlock
from rigtune.engine.model.layouts import QUADS_PER_SUB_BLOCK, TILE_ROWS, WORD_FIELD_BYTES, CodeLayout

PANEL_SUB_BLOCKS = 8  # at most 20 KiB, of the 32 that the smallest L1 cache has


class Panel:
    def __init__(self, layout: CodeLayout, near: Value) -> None:
        self._layout = layout
        self._operands = TARGET.operand_count(layout.code_bits)
        fields = QUADS_PER_SUB_BLOCK * self._operands + 2 * layout.groups_per_sub_block
        self._sub_block_bytes = fields * WORD_FIELD_BYTES
        self._start = stack_memory(near, PANEL_SUB_BLOCKS * self._sub_block_bytes)

    def sub_block(self, index: Value) -> "_Unpacked":
        return _Unpacked(self._layout, self._operands, self._start + index * self._sub_block_bytes)

    def fill(self, index: Value, packed: SubBlock) -> None:
        unpacked = self.sub_block(index)
        with loop(index.like(TILE_ROWS), LANES) as strip:
            quads = TARGET.panel_operands(packed.operands(strip, quad) for quad in range(QUADS_PER_SUB_BLOCK))
            for quad in range(QUADS_PER_SUB_BLOCK):
                for place, operand in zip(unpacked.operands_at(strip, quad), next(quads), strict=True):
                    place.store(operand)
            for group in range(self._layout.groups_per_sub_block):
                for place, value in zip(unpacked.scales_at(strip, group), packed.scales(strip, group), strict=True):
                    if value is not None:
                        place.store(value)


@dataclass(frozen=True)
class _Unpacked:
    layout: CodeLayout
    operand_count: int
    start: Pointer

    def operands(self, strip: Value, quad: int) -> list[Value]:
        return [place.load(I32, LANES) for place in self.operands_at(strip, quad)]

    def scales(self, strip: Value, group: int) -> Scales:
        scale, minimum = self.scales_at(strip, group)
        return Scales(scale.load(F32, LANES), minimum.load(F32, LANES) if self.layout.minimums else None)

    def operands_at(self, strip: Value, quad: int) -> list[Pointer]:
        return self._fields(strip, quad * self.operand_count, self.operand_count)

    def scales_at(self, strip: Value, group: int) -> list[Pointer]:
        return self._fields(strip, QUADS_PER_SUB_BLOCK * self.operand_count + 2 * group, 2)

    def _fields(self, strip: Value, first: int, count: int) -> list[Pointer]:
        return [self.start + strip * QUAD_BYTES + field * WORD_FIELD_BYTES for field in range(first, first + count)]
