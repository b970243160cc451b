"""Waiting: an event count that threads spin on and then sleep on, and the tree barrier that is built from it."""

from llvmlite import ir

from rigtune.engine.kernels.codegen.addresses import atomic_add, atomic_load, viewer
from rigtune.engine.kernels.codegen.records import INT_BYTES, Address, Record
from rigtune.engine.kernels.codegen.staging import I32, I64, Int, Pointer, Variable, call, compiled, constant, staged
from rigtune.engine.kernels.codegen.target import ARM, X86
from rigtune.engine.machine.system_calls import number_of


class EventCount(Record):
    """Threads wait for the count to rise. It comes first, so the record's address is its own."""

    count: int = 0
    sleepers: int = 0


class BarrierNode(Record):
    """Threads arrive in small groups, and only each group's last goes on to the parent."""

    arrived: int = 0
    expected: int
    parent: Address = 0  # the root has none


_node_at = viewer(BarrierNode)

_SLEEPERS_OFFSET = INT_BYTES
_FUTEX_SYSCALL = number_of("futex")
_FUTEX_WAIT_PRIVATE = 128
_FUTEX_WAKE_PRIVATE = 129
_ALL_WAITERS = 2**31 - 1
_CLOCK_MONOTONIC = 1
_ISB_FULL_SYSTEM = 15
_SPINS_PER_CLOCK_READ = 64
_LONGEST_NAP_US = 1000
_NAP_SHARE = 32  # of the wait so far, so that a nap adds little to it


@staged
def _futex(word: Int, operation: Int, value: Int) -> None:
    call("syscall", I64, word.like(_FUTEX_SYSCALL), word, operation, value, word.like(0))


@staged
def _pause(near: Int) -> None:
    if X86:
        pause = near.builder.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=ir.FunctionType(ir.VoidType(), []))
        near.builder.call(pause, [])
    elif ARM:  # its own hint, yield, waits for nothing on a core with one thread
        call("llvm.aarch64.isb", ir.VoidType(), constant(near, I32, _ISB_FULL_SYSTEM))


@staged
def _read_clock_ns(clock: Int) -> Int:
    time = Variable(clock.spread(2))  # seconds and nanoseconds
    call("clock_gettime", I32, clock.convert("trunc", I32), time.address)
    seconds = Pointer.at(time.address)
    return seconds.load(I64) * 10**9 + (seconds + INT_BYTES).load(I64)


@staged
def _sleep_us(microseconds: Int) -> None:
    call("usleep", I32, microseconds.convert("trunc", I32))


@compiled
def now_ns() -> int:
    return _read_clock_ns(_CLOCK_MONOTONIC)


@compiled
def notify_all(event: Address) -> None:
    atomic_add(event, 1)
    if atomic_load(event + _SLEEPERS_OFFSET):
        _futex(event, _FUTEX_WAKE_PRIVATE, _ALL_WAITERS)


@compiled
def wait_for(event: Address, count_seen: int, spin_ns: int) -> None:
    """Return once the event's count has passed `count_seen`."""
    deadline_ns = 0
    while spin_ns:
        for _ in range(_SPINS_PER_CLOCK_READ):
            if atomic_load(event) != count_seen:
                return
            _pause(event)
        if deadline_ns == 0:
            deadline_ns = now_ns() + spin_ns
        elif now_ns() > deadline_ns:
            break
    atomic_add(event + _SLEEPERS_OFFSET, 1)
    while atomic_load(event) == count_seen:
        _futex(event, _FUTEX_WAIT_PRIVATE, count_seen & 0xFFFFFFFF)
    atomic_add(event + _SLEEPERS_OFFSET, -1)


@compiled
def poll(flag: Address, spin_ns: int) -> int:
    """Wait for an int64 to be raised by a GPU, which can wake nobody. Returns how long that took."""
    started_ns = now_ns()
    while True:
        for _ in range(_SPINS_PER_CLOCK_READ):
            if atomic_load(flag):
                return now_ns() - started_ns
            _pause(flag)
        waited_ns = now_ns() - started_ns
        if waited_ns > spin_ns:
            _sleep_us(min(_LONGEST_NAP_US, waited_ns // (1000 * _NAP_SHARE)))


@compiled
def arrive(node: Address, all_arrived: Address) -> bool:
    """Arrive at this thread's node of the tree. The last of all raises the event `all_arrived`, and gets True."""
    while node:
        if atomic_add(node, 1) + 1 < _node_at(node).expected:
            return False
        _node_at(node).arrived = 0
        node = _node_at(node).parent
    notify_all(all_arrived)
    return True
