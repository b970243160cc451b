"""AVX2: Haswell, Zen 1 and their successors."""

from llvmlite import ir

from rigtune.engine.kernels.codegen.instruction_set import MAX_ACTIVATION_CODE, DotProduct, InstructionSet
from rigtune.engine.kernels.codegen.staging import I8, I16, I32, Value, call, constant, constant_table, each_byte


class Avx2(InstructionSet):
    name = "avx2"
    features = frozenset({"+avx2", "+fma", "+f16c"})
    lanes = 8
    accumulators = 8
    tokens = 4
    word_sum_registers = 1

    # LLVM's names for pmaddubsw, pmaddwd and pshufb.
    multiply_add_bytes = "llvm.x86.avx2.pmadd.ub.sw"
    multiply_add_words = "llvm.x86.avx2.pmadd.wd"
    shuffle_bytes = "llvm.x86.avx2.pshuf.b"

    def dot_product(self, zeros: Value, code_bits: int) -> DotProduct:
        return _PairwiseDotProduct(zeros, code_bits, self)

    def operands(self, codes: Value, code_bits: int) -> list[Value]:
        if self.operand_count(code_bits) == 1:
            return [codes]
        return [codes & each_byte(15), (codes >> 4) & each_byte(15)]

    def operand_count(self, code_bits: int) -> int:
        return 2 if _goes_in_as_nibbles(code_bits) else 1

    def add_word_products(self, sums: Value, left: Value, right: Value) -> Value:
        return sums + call(self.multiply_add_words, sums.type, left.bits_as(I16), right.bits_as(I16))

    def look_up(self, levels: tuple[int, ...], codes: Value) -> Value:
        if not codes.lanes:
            return super().look_up(levels, codes)
        code_bytes = codes.bits_as(I8)
        table = codes.wrap(code_bytes.type(list(levels) * (self.lanes // 4)))  # a shuffle stays inside 16 bytes
        return call(self.shuffle_bytes, table.type, table, code_bytes).bits_as(I32)

    def _gather_lanes(self, table: tuple[int, ...], indices: Value) -> Value:
        start = constant_table(indices, table)
        every_lane = indices.like(-1)
        stride = constant(indices, I8, 4)
        return call("llvm.x86.avx2.gather.d.d.256", indices.type, indices.like(0), start, indices, every_lane, stride)


def _goes_in_as_nibbles(code_bits: int) -> bool:
    """A pair of products is summed in 16 bits, which codes of 8 bits would saturate."""
    return code_bits == 8


class _PairwiseDotProduct(DotProduct):
    """Sums in 16 bits for as long as that cannot overflow, and only then widens to 32."""

    def __init__(self, zeros: Value, code_bits: int, instructions: Avx2) -> None:
        super().__init__(zeros)
        self._instructions = instructions
        largest_code = 15 if _goes_in_as_nibbles(code_bits) else 2**code_bits - 1
        self._most_narrow_terms = (2**15 - 1) // (2 * MAX_ACTIVATION_CODE * largest_code)
        self._narrow_sums: list[Value] = []  # of the whole codes, or of the low nibbles and then the high ones
        self._narrow_terms = 0

    def add(self, operands: list[Value], activations: Value) -> None:
        words = activations.bits_as(I16).type
        instruction = self._instructions.multiply_add_bytes
        pairs = [call(instruction, words, part.bits_as(I8), activations.bits_as(I8)) for part in operands]
        if self._narrow_sums:
            pairs = [_opaque(total + pair) for total, pair in zip(self._narrow_sums, pairs, strict=True)]
        self._narrow_sums = pairs
        self._narrow_terms += 1
        if self._narrow_terms == self._most_narrow_terms:
            self._widen()

    def total(self) -> Value:
        self._widen()
        return self._total

    def _widen(self) -> None:
        for narrow, worth in zip(self._narrow_sums, (1, 16), strict=False):
            self._total += call(self._instructions.multiply_add_words, self._total.type, narrow, narrow.like(worth))
        self._narrow_sums = []
        self._narrow_terms = 0


def _opaque(value: Value) -> Value:
    """Keep LLVM from regrouping a running sum into a tree, which needs more registers than there are."""
    identity = ir.FunctionType(value.type, [value.type])
    return value.wrap(value.builder.asm(identity, "", "=v,0", [value.llvm], side_effect=True))
