"""Asks for weights before they are needed. How far ahead, and into which cache, depends on the processor."""

import llvmlite.binding
from llvmlite import ir

from rigtune.engine.kernels.simd import LINE_BYTES, constant
from rigtune.engine.kernels.staging import I32, Pointer, call

# Bytes ahead, by cache level. Skylake and Zen 5 decode about 5% faster with one long reach, and Zen 4 over 15% slower.
# Older Zens have not been timed, and get the nearest design's.
_ONE_REACH = {1: 4096}
_BY_WAY_OF_L2 = {2: 2048, 1: 512}
_BEFORE_ZEN_5 = ("znver1", "znver2", "znver3", "znver4")
# The host's own name: NUMBA_CPU_NAME narrows the instructions, and leaves the caches as they are.
AHEAD_BYTES = _BY_WAY_OF_L2 if llvmlite.binding.get_host_cpu_name() in _BEFORE_ZEN_5 else _ONE_REACH


def prefetch_ahead(start: Pointer, size_bytes: int) -> None:
    """Fetch as much further down the stream as is about to be read at `start`."""
    for level, ahead_bytes in AHEAD_BYTES.items():
        read, locality, data = (constant(start, I32, number) for number in (0, 4 - level, 1))
        for line in range(0, size_bytes, LINE_BYTES):
            call("llvm.prefetch.p0", ir.VoidType(), start + (ahead_bytes + line), read, locality, data)
