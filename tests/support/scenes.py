"""Synthetic readings for any machine: a model decodes on all of it, with every sensor and counter present."""

import math

from rigtune.engine.base.events import ExpertRates
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis, Examination
from rigtune.engine.telemetry.monitor.interpretation import limits_of
from rigtune.engine.telemetry.readings import (
    Bandwidth,
    Cell,
    CoreReading,
    DimmReading,
    Drop,
    GpuReading,
    MachineSample,
    TokenRates,
    Traffic,
)

SOURCE = "synthetic"
NODE_BYTES_PER_SECOND = 40e9


def events_of(topology, seconds, diagnosis=None):
    """What a monitor would report."""
    cells = [Cell(node, node, NODE_BYTES_PER_SECOND) for node in _working_nodes(topology)]
    bandwidth = Bandwidth(cells, NODE_BYTES_PER_SECOND * len(cells), len(topology.cores))
    yield Examination(topology, diagnosis or Diagnosis([], [], []), bandwidth)
    yield limits_of(topology, bandwidth, Drop("node 0", "dimm-heat", 0, 300, 40e9, 30e9, "A1", 78))
    yield from (sample_at(topology, second) for second in range(seconds))


def sample_at(topology, second):
    ripple = 1 + 0.03 * math.sin(second)
    nodes = _working_nodes(topology)
    sockets = range(len(topology.packages))
    sizes = {node.id: node.memory_bytes or 0 for node in topology.host_nodes}
    labels = [(dimm.label, dimm.socket) for dimm in topology.dimms]
    labels = labels or [(f"P{socket + 1}-DIMM{letter}1 Temp", socket) for socket in sockets for letter in "ABCDEFGH"]
    return MachineSample(
        time=second,
        bandwidth=[Traffic("node", node, (35e9 - 2e9 * place) * ripple, SOURCE) for place, node in enumerate(nodes)],
        links=[Traffic("socket", socket, 3e9 * ripple, SOURCE) for socket in sockets if len(sockets) > 1],
        dimms=[
            DimmReading(label, (50 + 3 * (place % 9)) * ripple, socket, source=SOURCE)
            for place, (label, socket) in enumerate(labels)
        ],
        gpus=[
            GpuReading(gpu.index, gpu.bus_id, gpu.name, 2**33, 2**34, 0.4 * ripple, 180, 61, [], 3, 3, 16, 16, 1e8, 2e9)
            for gpu in topology.gpus
        ],
        cache_hit_rate=0.12 * ripple,
        cores=[
            CoreReading(core.cpus, core.node, 0.7 + 0.3 * math.sin(place + second / 4), 1, 2.9e9 * ripple)
            for place, core in enumerate(topology.cores)
        ],
        tokens=TokenRates(90 if second % 50 == 0 else 0, 11 * ripple, SOURCE),
        experts=ExpertRates(0.6 * ripple, {layer: 0.4 + layer % 5 / 10 for layer in range(48)}, 2.5, 2e8, SOURCE),
        weight_bytes={node: sizes[node] // 2 for node in nodes},
        free_bytes={node: size_bytes // 3 for node, size_bytes in sizes.items()},
    )


def _working_nodes(topology):
    return [node.id for node in topology.host_nodes if node.cpus]
