"""The instruction set that kernels are compiled for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES narrow it."""

import ctypes

import llvmlite.binding
import numba
from numba.core.registry import cpu_target

from rigtune.engine.kernels.codegen.avx2 import Avx2
from rigtune.engine.kernels.codegen.avx512 import Avx512
from rigtune.engine.kernels.codegen.avx512_vnni import Avx512Vnni
from rigtune.engine.kernels.codegen.avx_vnni import AvxVnni
from rigtune.engine.kernels.codegen.instruction_set import InstructionSet
from rigtune.engine.kernels.codegen.neon import Neon
from rigtune.engine.kernels.codegen.neon_i8mm import NeonI8mm
from rigtune.engine.kernels.codegen.prefetch import prefetch_for
from rigtune.engine.kernels.codegen.staging import Value

INSTRUCTION_SETS = (Avx512Vnni, Avx512, AvxVnni, Avx2, NeonI8mm, Neon, InstructionSet)  # best first

# LLVM does not look for these on Arm. Linux gives each a bit of AT_HWCAP or AT_HWCAP2.
_ARM_CAPABILITIES = {"+dotprod": (16, 1 << 20), "+i8mm": (26, 1 << 13)}


def _arm_features() -> list[str]:
    read_entry = ctypes.CDLL(None).getauxval
    return [feature for feature, (entry, bit) in _ARM_CAPABILITIES.items() if read_entry(entry) & bit]


TRIPLE, CPU_NAME, FEATURES = cpu_target.target_context.codegen().magic_tuple()
X86 = TRIPLE.startswith("x86_64")
ARM = TRIPLE.startswith("aarch64")
if ARM and numba.config.CPU_FEATURES is None:
    FEATURES = ",".join([*filter(None, FEATURES.split(",")), *_arm_features()])
NATIVE_HALVES = not X86 or "+f16c" in FEATURES

_best = next(candidate for candidate in INSTRUCTION_SETS if candidate.features <= set(FEATURES.split(",")))
# By the host's own name: NUMBA_CPU_NAME narrows the instructions, and leaves the caches as they are.
TARGET = _best(prefetch=prefetch_for(llvmlite.binding.get_host_cpu_name()))


def allow_its_instructions(near: Value) -> None:
    """Give the function being written those Arm features, which LLVM otherwise grants only to cores that it knows."""
    if ARM:
        # llvmlite's own `add` refuses an attribute that has a value.
        set.add(near.builder.function.attributes, f'"target-features"="{FEATURES}"')
