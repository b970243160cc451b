"""Asks for memory before it is needed. For weights, how far ahead and into which cache depends on the processor."""

from typing import NamedTuple

from llvmlite import ir

from rigtune.engine.kernels.codegen.records import LINE_BYTES
from rigtune.engine.kernels.codegen.staging import I32, I64, Int, Pointer, Variable, call, constant, loop, staged

# The hints of llvm.prefetch.
_FOR_READING = 0
_FOR_WRITING = 1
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
            for line in lines:
                _fetch_line(start + (ahead_bytes + line), _FOR_READING, cache)


class Trickle:
    """Brings a range into L2 a few lines at a time, in the midst of arithmetic that needs no memory."""

    def __init__(self, start: Pointer, size_bytes: int) -> None:
        self._start = start
        self._size_bytes = size_bytes
        self._done_bytes = Variable(constant(start, I64, 0))

    def fetch(self, size_bytes: int) -> None:
        """The size is rounded up to whole lines. At the range's end, the same ones are asked for again."""
        lines = range(0, size_bytes, LINE_BYTES)
        done_bytes = self._done_bytes.value
        for line in lines:
            _fetch_line(self._start + done_bytes + line, _FOR_READING, _INTO_L2)
        self._done_bytes.value = (done_bytes + len(lines) * LINE_BYTES).where(done_bytes < self._size_bytes, done_bytes)


@staged
def will_read(start: Pointer, size_bytes: Int) -> None:
    with loop(size_bytes, LINE_BYTES) as offset:
        _fetch_line(start + offset, _FOR_READING, _INTO_L1)


@staged
def will_write(start: Pointer, size_bytes: Int) -> None:
    with loop(size_bytes, LINE_BYTES) as offset:
        _fetch_line(start + offset, _FOR_WRITING, _INTO_L1)


def _fetch_line(line: Pointer, purpose: int, cache: int) -> None:
    """Any address will do, for this never faults."""
    hints = [constant(line, I32, hint) for hint in (purpose, cache, _DATA_CACHE)]
    call("llvm.prefetch.p0", ir.VoidType(), line, *hints)


# The wrong one costs up to a fifth of decode. Skylake and Zen 3 to 5 get the fastest of those tried on them.
# Pacing has been timed on Zen 3 alone, and older Zens get it as the nearest design.
_PACED = Prefetch(l1_ahead_bytes=1536, paced=True)
_BY_WAY_OF_L2 = Prefetch(l1_ahead_bytes=512, l2_ahead_bytes=2048)
_LONG_REACH = Prefetch(l1_ahead_bytes=4096)
_BY_PROCESSOR = {"znver1": _PACED, "znver2": _PACED, "znver3": _PACED, "znver4": _BY_WAY_OF_L2}


def prefetch_for(cpu_name: str) -> Prefetch:
    """The name is LLVM's."""
    return _BY_PROCESSOR.get(cpu_name, _LONG_REACH)
