"""AVX-512 without VNNI: Skylake's Xeons. It has AVX2's instructions, at twice the width."""

from llvmlite import ir

from rigtune.engine.kernels.codegen.avx2 import Avx2
from rigtune.engine.kernels.codegen.staging import I32, Value, call, constant, constant_table


class Avx512(Avx2):
    name = "avx512"
    features = Avx2.features | {"+avx512bw"}
    lanes = 16
    accumulators = 16
    tokens = 8

    multiply_add_bytes = "llvm.x86.avx512.pmaddubs.w.512"
    multiply_add_words = "llvm.x86.avx512.pmaddw.d.512"
    shuffle_bytes = "llvm.x86.avx512.pshuf.b.512"

    def _gather_lanes(self, table: tuple[int, ...], indices: Value) -> Value:
        start = constant_table(indices, table)
        every_lane = constant(indices, ir.IntType(1), 1, self.lanes)
        stride = constant(indices, I32, 4)
        instruction = "llvm.x86.avx512.mask.gather.dpi.512"
        return call(instruction, indices.type, indices.like(0), start, indices, every_lane, stride)
