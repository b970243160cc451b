"""The instruction set that kernels are compiled for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES narrow it."""

import llvmlite.binding
from numba.core.registry import cpu_target

from rigtune.engine.kernels.codegen.avx2 import Avx2
from rigtune.engine.kernels.codegen.avx512 import Avx512
from rigtune.engine.kernels.codegen.avx512_vnni import Avx512Vnni
from rigtune.engine.kernels.codegen.avx_vnni import AvxVnni
from rigtune.engine.kernels.codegen.instruction_set import InstructionSet
from rigtune.engine.kernels.codegen.prefetch import prefetch_for

INSTRUCTION_SETS = (Avx512Vnni, Avx512, AvxVnni, Avx2, InstructionSet)  # best first

TRIPLE, CPU_NAME, FEATURES = cpu_target.target_context.codegen().magic_tuple()
X86 = TRIPLE.startswith("x86_64")
NATIVE_HALVES = not X86 or "+f16c" in FEATURES

_best = next(candidate for candidate in INSTRUCTION_SETS if candidate.features <= set(FEATURES.split(",")))
# By the host's own name: NUMBA_CPU_NAME narrows the instructions, and leaves the caches as they are.
TARGET = _best(prefetch=prefetch_for(llvmlite.binding.get_host_cpu_name()))
