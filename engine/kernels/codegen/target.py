"""The instruction set that kernels are compiled for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES narrow it."""

from dataclasses import dataclass

from numba.core.registry import cpu_target


@dataclass(frozen=True)
class InstructionSet:
    name: str
    features: frozenset[str]
    lanes: int  # 32-bit lanes in a register
    accumulators: int  # registers that a matrix product may fill with running sums
    tokens: int  # the most tokens that it multiplies at once


AVX2 = InstructionSet("avx2", frozenset({"+avx2", "+fma", "+f16c"}), lanes=8, accumulators=8, tokens=4)
AVX512 = InstructionSet("avx512", AVX2.features | {"+avx512bw"}, lanes=16, accumulators=16, tokens=8)
AVX512_VNNI = InstructionSet("avx512-vnni", AVX512.features | {"+avx512vnni"}, lanes=16, accumulators=16, tokens=8)
PORTABLE = InstructionSet("portable", frozenset(), lanes=8, accumulators=4, tokens=2)

TRIPLE, CPU_NAME, FEATURES = cpu_target.target_context.codegen().magic_tuple()
INSTRUCTION_SETS = (AVX512_VNNI, AVX512, AVX2, PORTABLE)  # best first
TARGET = next(target for target in INSTRUCTION_SETS if target.features <= set(FEATURES.split(",")))
X86 = TRIPLE.startswith("x86_64")
NATIVE_HALVES = not X86 or "+f16c" in FEATURES
