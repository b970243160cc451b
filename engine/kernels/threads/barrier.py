"""Waiting: a gate that threads spin at and then sleep at, and a tree of counters that opens it."""

from llvmlite import ir

from rigtune.engine.kernels.codegen.addresses import atomic_add, atomic_load, record, viewer
from rigtune.engine.kernels.codegen.staging import I32, I64, Int, Pointer, Variable, call, compiled, staged
from rigtune.engine.kernels.codegen.target import X86

GATE = record("openings sleepers")
# Threads gather in small groups, and only each group's last goes on to the parent. The root's parent is 0.
GATHERING = record("arrived expected parent")
_gathering_at = viewer(GATHERING)

_SLEEPERS = 8  # offset in GATE
_FUTEX_SYSCALL = 202 if X86 else 98
_FUTEX_WAIT, _FUTEX_WAKE = 128, 129  # the forms private to a process
_ALL_WAITERS = 2**31 - 1
_CLOCK_MONOTONIC = 1
_SPINS_PER_CLOCK_READ = 64


@staged
def _futex(word: Int, operation: Int, value: Int) -> None:
    call("syscall", I64, word.like(_FUTEX_SYSCALL), word, operation, value, word.like(0))


@staged
def _pause(near: Int) -> None:
    if X86:
        pause = near.builder.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=ir.FunctionType(ir.VoidType(), []))
        near.builder.call(pause, [])


@staged
def _read_clock_ns(clock: Int) -> Int:
    time = Variable(clock.spread(2))
    call("clock_gettime", I32, clock.convert("trunc", I32), time.address)
    seconds = Pointer.at(time.address)
    return seconds.load(I64) * 10**9 + (seconds + 8).load(I64)


@compiled
def now_ns() -> int:
    return _read_clock_ns(_CLOCK_MONOTONIC)


@compiled
def open_gate(gate: int) -> None:
    atomic_add(gate, 1)
    if atomic_load(gate + _SLEEPERS):
        _futex(gate, _FUTEX_WAKE, _ALL_WAITERS)


@compiled
def wait_at_gate(gate: int, openings: int, spin_ns: int) -> None:
    """Return once the gate has opened more than `openings` times."""
    deadline_ns = 0
    while spin_ns:
        for _ in range(_SPINS_PER_CLOCK_READ):
            if atomic_load(gate) != openings:
                return
            _pause(gate)
        if deadline_ns == 0:
            deadline_ns = now_ns() + spin_ns
        elif now_ns() > deadline_ns:
            break
    atomic_add(gate + _SLEEPERS, 1)
    while atomic_load(gate) == openings:
        _futex(gate, _FUTEX_WAIT, openings & 0xFFFFFFFF)
    atomic_add(gate + _SLEEPERS, -1)


@compiled
def barrier(gathering: int, gate: int, spin_ns: int) -> None:
    openings = atomic_load(gate)
    while gathering:
        if atomic_add(gathering, 1) + 1 < _gathering_at(gathering).expected:
            wait_at_gate(gate, openings, spin_ns)
            return
        _gathering_at(gathering).arrived = 0
        gathering = _gathering_at(gathering).parent
    open_gate(gate)
