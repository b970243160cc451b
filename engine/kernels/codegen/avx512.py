"""AVX-512 without VNNI: Skylake's Xeons. It has AVX2's instructions, at twice the width."""

from functools import reduce
from operator import or_

from llvmlite import ir

from rigtune.engine.kernels.codegen.avx2 import Avx2
from rigtune.engine.kernels.codegen.staging import I8, I16, I32, Pointer, Value, call, constant, constant_table

_ENTRIES_PER_PERMUTE = 64


class Avx512(Avx2):
    name = "avx512"
    features = Avx2.features | {"+avx512bw"}
    lanes = 16
    accumulators = 16
    tokens = 8

    multiply_add_bytes = "llvm.x86.avx512.pmaddubs.w.512"
    multiply_add_words = "llvm.x86.avx512.pmaddw.d.512"
    shuffle_bytes = "llvm.x86.avx512.pshuf.b.512"

    def book_entries(self, book: tuple[int, ...], runs: list[Pointer], index_bits: int) -> list[Value]:
        """The words of a book of 256 fold into 16 bits. It then fits in registers, and both runs permute it at once."""
        if index_bits > 8:
            return super().book_entries(book, runs, index_bits)
        used_bits = reduce(or_, book)
        low_bits = used_bits & 0xFFFF
        high_bits = used_bits >> 16
        shift = next(shift for shift in range(16) if not (high_bits << shift) & (low_bits | 0xFFFF0000))
        folded = [(word & 0xFFFF) | (word >> 16 << shift) for word in book]
        first, second = (run.load(I8, self.lanes).convert("zext", I32) for run in runs)
        both = _permuted(folded, (first | second << 16).bits_as(I16)).bits_as(I32)
        return [(found & low_bits) | ((found << (16 - shift)) & (high_bits << 16)) for found in (both, both >> 16)]

    def _gather_lanes(self, table: tuple[int, ...], indices: Value) -> Value:
        start = constant_table(indices, table)
        every_lane = constant(indices, ir.IntType(1), 1, self.lanes)
        stride = constant(indices, I32, 4)
        instruction = "llvm.x86.avx512.mask.gather.dpi.512"
        return call(instruction, indices.type, indices.like(0), start, indices, every_lane, stride)


def _permuted(entries: list[int], indices: Value) -> Value:
    """Look up 16-bit lanes among 64 entries, or that times a power of two."""
    middle = len(entries) // 2
    if len(entries) > _ENTRIES_PER_PERMUTE:
        return _permuted(entries[:middle], indices).where((indices & middle) < 1, _permuted(entries[middle:], indices))
    first, second = (indices.wrap(indices.type(part)) for part in (entries[:middle], entries[middle:]))
    return call("llvm.x86.avx512.vpermi2var.hi.512", indices.type, first, indices, second)
