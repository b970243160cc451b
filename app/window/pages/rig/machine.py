"""What the machine has, how fast its memory reads, and what is wrong with it."""

from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QInputDialog, QPushButton, QVBoxLayout, QWidget

from rigtune.app.cli.results.machine import BandwidthResult, DoctorResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.telemetry.monitor.series import PANELS
from rigtune.engine.telemetry.readings import MachineSample
from rigtune.widgets.machine.bandwidth_view import BandwidthView
from rigtune.widgets.machine.findings import Findings
from rigtune.widgets.machine.topology_map import TopologyMap
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.text import label, row_of

_SECONDS_PER_MEASUREMENT = 2  # a rough figure for the button
_LISTED_READINGS = ("bandwidth", "dimms", "cache_hit_rate", "gpus", "clocks")


class MachinePage(QWidget):
    def __init__(self, host: Host, sysroot: Path) -> None:
        super().__init__()
        self._host, self._sysroot, self._live = host, sysroot, sysroot == LIVE_ROOT
        self._unlocked = False
        self._process: list[str] = []  # the arguments that name the process last diagnosed
        self.summary, self.remarks, self.problem = label("Reading the machine…", "headline"), label(), Banner()
        self.map, self.details = TopologyMap(), label("Select a part to see its details.", "quiet")
        self.map.selected.connect(self.details.setText)
        self.bandwidth, self.total, self.findings = BandwidthView(), label(role="quiet"), Findings()
        self.measure_button, self.check_button = QPushButton("&Measure this machine"), QPushButton("&Check again")
        self.unlock_button, self.snapshot_button = QPushButton("&Unlock…"), QPushButton("Save s&napshot…")
        self.measure_button.setEnabled(False)
        self.check_button.setEnabled(self._live)
        self.unlock_button.hide()
        self.measure_button.clicked.connect(self._measure)
        self.check_button.clicked.connect(self._check_again)
        self.unlock_button.clicked.connect(self._unlock)
        self.snapshot_button.clicked.connect(self._save_snapshot)

        column = QVBoxLayout(self)
        for widget in (self.problem, self.summary, self.remarks, self.map, self.details):
            column.addWidget(widget)
        column.addLayout(row_of(label("Memory bandwidth and latency", "heading"), self.measure_button))
        column.addWidget(self.bandwidth)
        column.addWidget(self.total)
        column.addLayout(
            row_of(label("Findings", "heading"), self.unlock_button, self.check_button, self.snapshot_button)
        )
        column.addWidget(self.findings)
        column.addStretch(1)
        self.examine()

    def diagnose(self, process: list[str]) -> None:
        self._process = process
        self.examine(*process)

    def _check_again(self) -> None:
        self.examine(*self._process)

    def examine(self, *arguments: str) -> None:
        self.problem.hide()
        unlock = ["--unlock"] if self._unlocked else []
        job = self._host.run(
            Command("Checking the machine", ["doctor", f"--sysroot={self._sysroot}", *unlock, *arguments], DoctorResult)
        )
        job.succeeded.connect(self._show)
        job.failed.connect(lambda: self._process.clear())  # it may have ended
        job.failed.connect(self.problem.show_error)

    def _unlock(self) -> None:
        self._unlocked = True
        self._host.forget_password()
        self._check_again()

    def _save_snapshot(self) -> None:
        if host := self._host.name:
            path, agreed = QInputDialog.getText(
                self, "Save a snapshot", f"Path on {host}", text="rigtune-snapshot.json"
            )
            path = path if agreed else ""
        else:
            path, _ = QFileDialog.getSaveFileName(
                self, "Save a snapshot", "rigtune-snapshot.json", "Snapshots (*.json)"
            )
        if path:
            self.examine(f"--snapshot={path}")

    def _measure(self) -> None:
        self.problem.hide()
        self.measure_button.setEnabled(False)
        job = self._host.run(Command("Measuring bandwidth", ["bandwidth"], BandwidthResult, Lane.MEASURING))
        job.succeeded.connect(self._show_measured)
        job.failed.connect(self.problem.show_error)
        job.ended.connect(lambda: self.measure_button.setEnabled(True))

    def _show_measured(self, measured: BandwidthResult) -> None:
        self.examine()  # which finds the stored measurement, and judges it
        if measured.is_disturbed:  # so an earlier one may stay on the page
            self.problem.show_error(measured.describe_disturbance())

    def _show(self, examined: DoctorResult) -> None:
        topology, sample, bandwidth = examined.topology, examined.observed.sample, examined.observed.bandwidth
        capture = "This is replayed from a capture. The other pages work on the machine that you sit at."
        self.summary.setText(topology.describe())
        self.remarks.setText(" ".join([*topology.remarks(), _readings(sample) if self._live else capture]))
        self.map.show_topology(topology, sample.dimms)
        self.bandwidth.show_bandwidth(topology, bandwidth)
        self.findings.show_diagnosis(examined)
        actions = [check.action for check in examined.unchecked] + [why.action for why in sample.unavailable.values()]
        locked = self._live and "unlock" in actions
        self._unlocked &= not locked  # it was declined
        self.unlock_button.setVisible(locked)
        self.measure_button.setEnabled(self._live)
        if bandwidth:
            self.total.setText(f"Measured on {bandwidth.measured_at[:10]}: {bandwidth.describe()}")
        else:
            measurements = len(topology.allowed_memory_nodes) ** 2 + len(topology.cores).bit_length() + 1
            seconds = _SECONDS_PER_MEASUREMENT * measurements
            self.total.setText(f"Measuring takes about {seconds} s." if self._live else "A capture cannot be measured.")


def _readings(sample: MachineSample) -> str:
    missing = [PANELS[panel] for panel in _LISTED_READINGS if panel in sample.unavailable]
    present = [PANELS[panel] for panel in ("load", *_LISTED_READINGS) if panel not in sample.unavailable]
    why = f" Unavailable, for reasons that the Live page gives: {', '.join(missing)}." if missing else ""
    return f"Live readings: {', '.join(present)}.{why}"
