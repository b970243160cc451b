"""AVX2 with VNNI and no AVX-512: Intel's desktops since Alder Lake, and its Xeons of efficiency cores."""

import llvmlite.binding
from llvmlite import ir

from rigtune.engine.kernels.codegen.avx2 import Avx2
from rigtune.engine.kernels.codegen.instruction_set import DotProduct
from rigtune.engine.kernels.codegen.staging import I8, Value, call


class AvxVnni(Avx2):
    name = "avx-vnni"
    features = Avx2.features | {"+avxvnni"}

    def dot_product(self, zeros: Value, code_bits: int) -> DotProduct:
        return VnniDotProduct(zeros)

    def operand_count(self, code_bits: int) -> int:
        return 1

    def add_word_products(self, sums: Value, left: Value, right: Value) -> Value:
        return vpdpwssd(sums, left, right, prefix="{vex}")


def vpdpwssd(sums: Value, left: Value, right: Value, prefix: str = "") -> Value:
    """In assembly, since LLVM splits it in two for Intel's cores to shorten a chain that many sums already hide."""
    llvmlite.binding.initialize_native_asmparser()
    kind = ir.FunctionType(sums.type, [sums.type] * 3)
    operands = [sums.llvm, left.llvm, right.llvm]
    return sums.wrap(sums.builder.asm(kind, f"{prefix} vpdpwssd $3, $2, $0", "=v,0,v,v", operands, side_effect=False))


class VnniDotProduct(DotProduct):
    """One instruction adds four products to each lane. LLVM names it after AVX-512 in every encoding."""

    def add(self, operands: list[Value], activations: Value) -> None:
        [codes] = operands
        instruction = f"llvm.x86.avx512.vpdpbusd.{32 * codes.lanes}"
        if llvmlite.binding.llvm_version_info[0] >= 22:  # the operands became vectors of bytes
            codes = codes.bits_as(I8)
            activations = activations.bits_as(I8)
        self._total = call(instruction, self._total.type, self._total, codes, activations)
