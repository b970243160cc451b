"""The node-to-node matrix, beside the curve of bandwidth against threads."""

from functools import cached_property
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHBoxLayout, QWidget

from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.readings import Bandwidth, Cell
from rigtune.widgets.tables.table import Table

if TYPE_CHECKING:
    from rigtune.widgets.machine.bandwidth_curve import BandwidthCurve

_MOST_WORDY_COLUMNS = 3


class BandwidthView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.matrix, self._row = Table(), QHBoxLayout(self)
        self.matrix.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAsNeeded)
        self._row.setContentsMargins(0, 0, 0, 0)
        self._row.addWidget(self.matrix, 3, Qt.AlignmentFlag.AlignTop)

    def show_bandwidth(self, topology: Topology, bandwidth: Bandwidth | None) -> None:
        allowed = set(topology.allowed_cpus)
        cpu_nodes = [node.id for node in topology.nodes if allowed.intersection(node.cpus)]
        memory_nodes = topology.allowed_memory_nodes
        cells = {(cell.cpu_node, cell.memory_node): cell for cell in (bandwidth.matrix if bandwidth else ())}
        wordy = len(memory_nodes) <= _MOST_WORDY_COLUMNS

        def text_of(cell: Cell | None) -> str:
            if not cell or not cell.bytes_per_second:
                return cell.source if cell else "not measured"
            latency = "unavailable" if cell.latency_ns is None else f"{cell.latency_ns:.0f}"
            return ("{:.1f} GB/s, {} ns" if wordy else "{:.1f}, {}").format(cell.bytes_per_second / 1e9, latency)

        self.matrix.fill(
            [
                "Threads on" if wordy else "GB/s, ns",
                *(f"Memory of node {n}" if wordy else f"Memory {n}" for n in memory_nodes),
            ],
            [[f"Node {node}", *(text_of(cells.get((node, other))) for other in memory_nodes)] for node in cpu_nodes],
        )
        if bandwidth:
            self.curve.show_points(bandwidth.thread_curve)

    @cached_property
    def curve(self) -> "BandwidthCurve":
        from rigtune.widgets.machine.bandwidth_curve import (
            BandwidthCurve,
        )  # late, since pyqtgraph would delay the start

        self._row.addWidget(curve := BandwidthCurve(), 1)
        return curve
