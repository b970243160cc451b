"""Asks for weights before they are needed. How far ahead, and into which cache, depends on the processor."""

from dataclasses import dataclass

import llvmlite.binding
from llvmlite import ir

from rigtune.engine.kernels.codegen.simd import LINE_BYTES, constant
from rigtune.engine.kernels.codegen.staging import I32, Pointer, call


@dataclass(frozen=True)
class Style:
    ahead_bytes: dict[int, int]  # by cache level
    paced: bool = False  # a line or two between products, where a burst would stall them


# The wrong style costs up to a fifth of decode. Skylake and Zen 3 to 5 get the fastest of those tried on them.
# Pacing has been timed on Zen 3 alone, and older Zens get it as the nearest design.
_PACED = Style({1: 1536}, paced=True)
_BY_WAY_OF_L2 = Style({2: 2048, 1: 512})
_LONG_REACH = Style({1: 4096})
_STYLES = {"znver1": _PACED, "znver2": _PACED, "znver3": _PACED, "znver4": _BY_WAY_OF_L2}
# The host's own name: NUMBA_CPU_NAME narrows the instructions, and leaves the caches as they are.
STYLE = _STYLES.get(llvmlite.binding.get_host_cpu_name(), _LONG_REACH)


def prefetch_ahead(start: Pointer, size_bytes: int, turn: int = 0, turns: int = 1) -> None:
    """Fetch as much further down the stream as is about to be read at `start`, over the course of `turns` calls."""
    lines = range(0, size_bytes, LINE_BYTES)
    if STYLE.paced:
        lines = lines[len(lines) * turn // turns : len(lines) * (turn + 1) // turns]
    elif turn:
        return
    for level, ahead_bytes in STYLE.ahead_bytes.items():
        read, locality, data = (constant(start, I32, number) for number in (0, 4 - level, 1))
        for line in lines:
            call("llvm.prefetch.p0", ir.VoidType(), start + (ahead_bytes + line), read, locality, data)
