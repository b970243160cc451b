"""The cores and memory bandwidth that settings put to work, on a given machine."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from rigtune.engine.machine.arrangement import Arrangement, PinnedThread
from rigtune.engine.telemetry.readings import Bandwidth
from rigtune.engine.tuning.prediction.rates.known import Rates

_LOCAL_DISTANCE = 10  # as firmware counts
_USUAL_REMOTE_DISTANCE = 21


@dataclass(frozen=True)
class Supply:
    cores: float  # a sibling thread adds none
    bytes_per_second: float


def supply_of(threads: tuple[PinnedThread, ...], arrangement: Arrangement, rates: Rates) -> Supply:
    topology = rates.topology
    cpus = {thread.cpu for thread in threads}
    cores = sum(not cpus.isdisjoint(core.cpus) for core in topology.cores)
    # Every barrier waits for the CPU that has the most threads to run.
    crowding = max(Counter(thread.cpu for thread in threads).values()) * len(cpus) / len(threads)
    working_cores = min(cores, topology.cpu_quota or cores) / crowding
    return Supply(working_cores, _bytes_per_second(_traffic(threads, arrangement), rates))


def remote_rates_are_measured(bandwidth: Bandwidth) -> bool:
    return any(cell.bytes_per_second and cell.cpu_node != cell.memory_node for cell in bandwidth.matrix)


def _traffic(threads: tuple[PinnedThread, ...], arrangement: Arrangement) -> dict[tuple[int, int], float]:
    """The share of all bytes read that each node's threads take from each node."""
    readers = Counter(thread.home for thread in threads)
    shares: dict[tuple[int, int], float] = defaultdict(float)
    for (node, index), count in Counter((thread.memory_node, thread.home) for thread in threads).items():
        home = arrangement.homes[index]
        share = home.share * count / readers[index] if arrangement.rows_are_split else count / len(threads)
        for holder in home.nodes:
            shares[node, holder] += share / len(home.nodes)
    return shares


def _bytes_per_second(traffic: dict[tuple[int, int], float], rates: Rates) -> float:
    """The slowest sets the pace: a node's memory that serves all its readers, or a node's threads that wait on each."""
    topology = rates.topology
    ceiling = rates.ceiling_bytes_per_second
    assert rates.bandwidth and ceiling
    cells = rates.bandwidth.matrix
    measured = {(cell.cpu_node, cell.memory_node): cell.bytes_per_second for cell in cells if cell.bytes_per_second}
    memory = topology.allowed_memory_nodes
    nodes = {topology.nearest_memory(node, memory) for node in {core.node for core in topology.cores}}
    even_share = ceiling / len(nodes)
    # One node alone can read faster than it does beside the others, so each is scaled to its part of the ceiling.
    scale = ceiling / sum(measured.get((node, node), even_share) for node in nodes)
    distances = {node.id: node.distances for node in topology.nodes}

    def rate(reader: int, holder: int) -> float:
        if (reader, holder) in measured:
            return scale * measured[reader, holder]
        if reader == holder:
            return scale * even_share
        distance = distances.get(reader, {}).get(holder, _USUAL_REMOTE_DISTANCE)
        return rate(holder, holder) * _LOCAL_DISTANCE / max(distance, _LOCAL_DISTANCE)

    reading_seconds: dict[int, float] = defaultdict(float)
    serving_seconds: dict[int, float] = defaultdict(float)
    for (reader, holder), share in traffic.items():
        reading_seconds[reader] += share / rate(reader, holder)
        serving_seconds[holder] += share / rate(holder, holder)
    return 1 / max(*reading_seconds.values(), *serving_seconds.values())
