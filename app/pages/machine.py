"""What the machine has, and how fast its memory reads."""

from pathlib import Path

import msgspec
from PySide6.QtWidgets import QPushButton, QVBoxLayout, QWidget

from rigtune.app.jobs import Job, JobQueue
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.readings import Bandwidth
from rigtune.engine.units import counted
from rigtune.widgets.banner import Banner
from rigtune.widgets.table import Table, number_cell
from rigtune.widgets.text import label, row_of
from rigtune.widgets.topology_map import TopologyMap

_SECONDS_PER_CELL = 2  # a rough figure for the button


class MachinePage(QWidget):
    def __init__(self, jobs: JobQueue, sysroot: Path) -> None:
        super().__init__()
        self._jobs, self._live = jobs, sysroot == LIVE_ROOT
        self.summary, self.remarks, self.problem = label("Reading the machine…", "headline"), label(), Banner()
        self.map, self.details = TopologyMap(), label("Select a part to see its details.", "quiet")
        self.map.selected.connect(self.details.setText)
        self.matrix, self.total = Table(), label(role="quiet")
        self.measure_button = QPushButton("&Measure this machine")
        self.measure_button.setEnabled(False)
        self.measure_button.clicked.connect(self._measure)

        column = QVBoxLayout(self)
        for widget in (self.problem, self.summary, self.remarks, self.map, self.details):
            column.addWidget(widget)
        column.addLayout(row_of(label("Memory bandwidth", "heading"), self.measure_button))
        column.addWidget(self.matrix)
        column.addWidget(self.total)
        column.addStretch()

        job = Job("Reading the machine", "topology", [f"--sysroot={sysroot}"])
        job.succeeded.connect(self._show_topology)
        job.failed.connect(self.problem.show_error)
        job.failed.connect(self.summary.clear)
        jobs.add(job)

    def _show_topology(self, result: bytes) -> None:
        topology = msgspec.json.decode(result, type=Topology)
        capture = [] if self._live else ["This is a capture of a machine. Tuning runs on the one that you sit at."]
        self.summary.setText(topology.describe())
        self.remarks.setText("\n".join(capture + topology.remarks()))
        self.remarks.setVisible(bool(self.remarks.text()))
        self.map.show_topology(topology)
        allowed = set(topology.allowed_cpus)
        cpu_nodes = [node.id for node in topology.nodes if allowed.intersection(node.cpus)]
        self._memory_nodes = topology.allowed_memory_nodes
        self._show_matrix({node: ["not measured"] * len(self._memory_nodes) for node in cpu_nodes})
        seconds = _SECONDS_PER_CELL * (len(cpu_nodes) * len(self._memory_nodes) + 1)
        self.total.setText(f"Measuring takes about {seconds} s." if self._live else "A capture cannot be measured.")
        self.measure_button.setEnabled(self._live)

    def _measure(self) -> None:
        self.problem.hide()
        self.measure_button.setEnabled(False)
        job = Job("Measuring bandwidth", "bandwidth", [])
        job.succeeded.connect(self._show_bandwidth)
        job.failed.connect(self.problem.show_error)
        job.ended.connect(lambda: self.measure_button.setEnabled(True))
        self._jobs.add(job)

    def _show_bandwidth(self, result: bytes) -> None:
        found = msgspec.json.decode(result, type=Bandwidth)
        rows: dict[int | None, list[object]] = {}
        for cell in found.matrix:
            shown = number_cell(cell.bytes_per_second / 1e9, "{:.1f} GB/s") if cell.bytes_per_second else cell.source
            rows.setdefault(cell.cpu_node, []).append(shown)
        self._show_matrix(rows)
        self.total.setText(
            f"Measured total: {found.total_bytes_per_second / 1e9:.1f} GB/s, with {counted(found.threads, 'thread')} "
            "reading from their own nodes. Decoding cannot read weights faster than this."
        )

    def _show_matrix(self, rows: dict[int | None, list[object]]) -> None:
        self.matrix.fill(
            ["Threads on", *(f"Memory of node {node}" for node in self._memory_nodes)],
            [[f"Node {node}", *cells] for node, cells in rows.items()],
        )
