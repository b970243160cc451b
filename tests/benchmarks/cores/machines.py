"""What is assumed of the simulated machines. None of it was measured on one.

- A socket reads 80% of its channels' peak rate, and its nodes share that equally. So does a link, of its lanes' peak.
- An EPYC's eight cores share one path to memory of 32 bytes a clock, at 1.6 GHz on Zen 3 and 2 GHz on Zen 5.
- An EPYC's core reads 15 GB/s, as a thread of Zen 5 does in docs/performance.md. A Xeon's gets two thirds of that.
- Latencies between cores are the medians that github.com/nviennot/core-to-core-latency gives for two idle EPYC 7R13
  and for two Xeon E5-2695 v4. Zen 5 borrows the former. Busy memory makes them longer, so multiples are tried too.
- Tasks are taken to be timed on Zen 5. Zen 3 has vectors half as wide, and is taken to need twice as long. A thread of
  Broadwell is half of such a core, and needs four times as long.
"""

from dataclasses import dataclass, replace

from rigtune.engine.base.units import ceil_div
from support.machines import made_up_machine


@dataclass(frozen=True)
class Machine:
    """Rates are in GB/s, which is bytes a nanosecond."""

    socket_gbps: float
    link_gbps: float  # in each direction
    l3_gbps: float  # from memory into one L3 domain
    core_gbps: float
    l3_threads: int  # the most in one L3 domain
    # For a cache line to pass from one core to another.
    within_l3_ns: float
    within_socket_ns: float
    across_sockets_ns: float
    wake_ns: float = 10  # more for each further thread that reads the line which opens a barrier
    slowdown: float = 1  # of a thread's arithmetic, against this machine's

    def with_latencies_times(self, factor):
        names = ("within_l3_ns", "within_socket_ns", "across_sockets_ns", "wake_ns")
        return replace(self, **{name: factor * getattr(self, name) for name in names})

    def topology(self, threads, nodes):
        """One node is one socket, and more are divided between two."""
        sockets = min(2, nodes)
        l3_per_node = ceil_div(threads, nodes * self.l3_threads)
        cores_per_l3 = ceil_div(threads, nodes * l3_per_node)
        return made_up_machine(sockets, nodes // sockets, l3_per_node, cores_per_l3, smt=1)


_ZEN3 = Machine(
    socket_gbps=164,  # 8 channels at 3200 MT/s
    link_gbps=102,  # 64 lanes at 16 GT/s
    l3_gbps=51,
    core_gbps=15,
    l3_threads=8,
    within_l3_ns=23,
    within_socket_ns=107,
    across_sockets_ns=197,
    slowdown=2,
)
MACHINES = {
    "zen3": _ZEN3,
    "zen5": replace(_ZEN3, socket_gbps=461, link_gbps=205, l3_gbps=64, slowdown=1),  # 12 channels at 6000 MT/s
    "broadwell": Machine(
        socket_gbps=61,  # 4 channels at 2400 MT/s
        link_gbps=31,  # two of 2 bytes at 9.6 GT/s
        l3_gbps=61,
        core_gbps=10,
        l3_threads=1024,  # a whole node
        within_l3_ns=44,
        within_socket_ns=44,
        across_sockets_ns=118,
        slowdown=4,
    ),
}
