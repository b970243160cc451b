"""Arm's NEON with its dot product: Ampere Altra, Graviton 2 and their successors."""

from rigtune.engine.kernels.codegen.instruction_set import QUAD_BYTES, DotProduct, InstructionSet
from rigtune.engine.kernels.codegen.staging import I8, I32, Pointer, Value, call, each_byte


class Neon(InstructionSet):
    name = "neon-dotprod"
    features = frozenset({"+dotprod"})
    lanes = 4
    accumulators = 16
    tokens = 4

    def dot_product(self, zeros: Value, code_bits: int) -> DotProduct:
        return NeonDotProduct(zeros, "sdot")

    def operands(self, codes: Value, code_bits: int) -> list[Value]:
        offset = self.code_offset(code_bits)
        return [codes ^ each_byte(offset) if offset else codes]

    def code_offset(self, code_bits: int) -> int:
        """sdot takes signed bytes, which narrower codes already are."""
        return 128 if code_bits == 8 else 0

    def quad_in_every_lane(self, codes: Pointer, quad: int) -> Value:
        """The dot product itself picks a lane, so one load serves four quads."""
        lane = quad % self.lanes
        return (codes + QUAD_BYTES * (quad - lane)).load(I32, self.lanes).pick([lane] * self.lanes)

    def look_up(self, levels: tuple[int, ...], codes: Value) -> Value:
        if not codes.lanes:
            return super().look_up(levels, codes)
        code_bytes = codes.bits_as(I8)
        table = codes.wrap(code_bytes.type(list(levels)))
        return call("llvm.aarch64.neon.tbl1.v16i8", table.type, table, code_bytes).bits_as(I32)


class NeonDotProduct(DotProduct):
    """A running sum by any of the instructions that add products of bytes to four 32-bit lanes."""

    def __init__(self, zeros: Value, instruction: str) -> None:
        super().__init__(zeros)
        self._intrinsic = f"llvm.aarch64.neon.{instruction}.v4i32.v16i8"

    def add(self, operands: list[Value], activations: Value) -> None:
        [codes] = operands
        self._total = call(self._intrinsic, self._total.type, self._total, codes.bits_as(I8), activations.bits_as(I8))
