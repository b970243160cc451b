"""AVX-512 with VNNI: Cascade Lake, Zen 4 and their successors."""

from rigtune.engine.kernels.codegen.avx512 import Avx512
from rigtune.engine.kernels.codegen.avx_vnni import VnniDotProduct, vpdpwssd
from rigtune.engine.kernels.codegen.instruction_set import DotProduct
from rigtune.engine.kernels.codegen.staging import Value


class Avx512Vnni(Avx512):
    name = "avx512-vnni"
    features = Avx512.features | {"+avx512vnni"}
    has_idle_pipes = True

    def dot_product(self, zeros: Value, code_bits: int) -> DotProduct:
        return VnniDotProduct(zeros)

    def operand_count(self, code_bits: int) -> int:
        return 1

    def add_word_products(self, sums: Value, left: Value, right: Value) -> Value:
        return vpdpwssd(sums, left, right)
