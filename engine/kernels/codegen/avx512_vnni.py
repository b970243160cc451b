"""AVX-512 with VNNI: Cascade Lake, Zen 4 and their successors. One instruction adds four products to each lane."""

import llvmlite.binding

from rigtune.engine.kernels.codegen.avx512 import Avx512
from rigtune.engine.kernels.codegen.instruction_set import DotProduct
from rigtune.engine.kernels.codegen.staging import I8, Value, call


class Avx512Vnni(Avx512):
    name = "avx512-vnni"
    features = Avx512.features | {"+avx512vnni"}
    has_idle_pipes = True

    def dot_product(self, zeros: Value, code_bits: int) -> DotProduct:
        return _VnniDotProduct(zeros)

    def operand_count(self, code_bits: int) -> int:
        return 1


class _VnniDotProduct(DotProduct):
    def add(self, operands: list[Value], activations: Value) -> None:
        [codes] = operands
        if llvmlite.binding.llvm_version_info[0] >= 22:  # the operands became vectors of bytes
            codes = codes.bits_as(I8)
            activations = activations.bits_as(I8)
        self._total = call("llvm.x86.avx512.vpdpbusd.512", self._total.type, self._total, codes, activations)
