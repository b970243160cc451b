"""Asks for weights before they are needed. How far ahead, and into which cache, depends on the processor."""

from typing import NamedTuple

from llvmlite import ir

from rigtune.engine.kernels.codegen.records import LINE_BYTES
from rigtune.engine.kernels.codegen.staging import I32, Pointer, call, constant

# The hints of llvm.prefetch.
_FOR_READING = 0
_INTO_L1 = 3
_INTO_L2 = 2
_DATA_CACHE = 1


class Prefetch(NamedTuple):
    """A matrix product is compiled for one of these, so one process can run several. None changes a result."""

    l1_ahead_bytes: int
    l2_ahead_bytes: int = 0  # 0 asks for nothing into L2
    paced: bool = False  # a line or two between products, where a burst would stall them

    def ahead_of(self, start: Pointer, size_bytes: int, turn: int = 0, turns: int = 1) -> None:
        """Fetch as much further down the stream as is about to be read at `start`, over the course of `turns` calls."""
        lines = range(0, size_bytes, LINE_BYTES)
        if self.paced:
            lines = lines[len(lines) * turn // turns : len(lines) * (turn + 1) // turns]
        elif turn:
            return
        for cache, ahead_bytes in ((_INTO_L2, self.l2_ahead_bytes), (_INTO_L1, self.l1_ahead_bytes)):
            if not ahead_bytes:
                continue
            hints = [constant(start, I32, hint) for hint in (_FOR_READING, cache, _DATA_CACHE)]
            for line in lines:
                call("llvm.prefetch.p0", ir.VoidType(), start + (ahead_bytes + line), *hints)


# The wrong one costs up to a fifth of decode. Skylake and Zen 3 to 5 get the fastest of those tried on them.
# Pacing has been timed on Zen 3 alone, and older Zens get it as the nearest design.
_PACED = Prefetch(l1_ahead_bytes=1536, paced=True)
_BY_WAY_OF_L2 = Prefetch(l1_ahead_bytes=512, l2_ahead_bytes=2048)
_LONG_REACH = Prefetch(l1_ahead_bytes=4096)
_BY_PROCESSOR = {"znver1": _PACED, "znver2": _PACED, "znver3": _PACED, "znver4": _BY_WAY_OF_L2}


def prefetch_for(cpu_name: str) -> Prefetch:
    """The name is LLVM's."""
    return _BY_PROCESSOR.get(cpu_name, _LONG_REACH)
