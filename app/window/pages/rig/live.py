"""Draws the samples of a monitor that runs beside the jobs."""

import time
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QHBoxLayout, QLabel, QPushButton, QVBoxLayout, QWidget

from rigtune.app.cli.results.machine import MonitorResult, SoakResult
from rigtune.app.cli.results.model import BenchResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.job import Job
from rigtune.app.window.pages.rig.process_picker import ProcessPicker
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Event, Notice
from rigtune.engine.base.files import replacing
from rigtune.engine.telemetry.monitor.interpretation import Limits, describe_process, headline
from rigtune.engine.telemetry.monitor.series import PANELS, CsvLog, Tallies, figures_of
from rigtune.engine.telemetry.monitor.timeline import Timeline
from rigtune.engine.telemetry.readings import MachineSample
from rigtune.engine.tuning.results import TrialEnded
from rigtune.widgets.experts.layer_strip import LayerStrip
from rigtune.widgets.machine.heat_strips import HeatStrips
from rigtune.widgets.machine.live_charts import LiveCharts
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.tables.table import Table
from rigtune.widgets.text import label

_RANGES = {"2 min": 120, "12 min": 720, "1 hour": 3600, "6 hours": 6 * 3600, "24 hours": 24 * 3600}
_SAMPLES_PER_DRAWING_WHILE_TUNING = 5
_TEST_PROMPT = ["-p", "512", "-n", "512", "-r", "3"]


class LivePage(QWidget):
    examine = Signal(list)  # the doctor's arguments for the watched process

    def __init__(self, host: Host, model_arguments: Callable[[], list[str]]) -> None:
        super().__init__()
        self._host, self._model_arguments = host, model_arguments
        self.timeline, self.tallies, self._limits = Timeline(), Tallies(), Limits()
        self.sample: MachineSample | None = None
        self._monitor: Job | None = None
        self._unlock, self._tuning, self._undrawn = False, False, 0
        self.picker, self.range, self.paused = ProcessPicker(host), QComboBox(), QCheckBox("&Pause")
        self.range.addItems(list(_RANGES))
        self.range.setAccessibleName("Time range")
        self.headline, self.problem, self.news, self.process = (
            label("Starting…", "headline"),
            Banner(),
            label(),
            label(),
        )
        self.charts, self.strips, self.table = LiveCharts(), HeatStrips(), Table(visible_rows=1000)
        self.layers = LayerStrip()
        self.all_figures = QCheckBox("&All figures")
        actions = {
            "&Diagnose": lambda: self.examine.emit(self.picker.arguments()),
            "&Unlock…": self._restart_unlocked,
            "&Test prompt": self._run_test_prompt,
            "Soa&k 10 min": self._soak,
            "&Export CSV…": self._export,
        }
        self.buttons = {text.replace("&", ""): QPushButton(text) for text in actions}
        for button, action in zip(self.buttons.values(), actions.values(), strict=True):
            button.clicked.connect(action)
        self._lay_out()
        self.picker.activated.connect(self.watch)
        if field := self.picker.lineEdit():
            field.returnPressed.connect(self.watch)
        for changed in (self.range.currentIndexChanged, self.paused.toggled, self.all_figures.toggled):
            changed.connect(self._draw)
        host.job_started.connect(self._follow)
        self.watch()

    def watch(self) -> None:
        """Start the monitor afresh. What was read so far stays in the charts."""
        self.stop()
        self.problem.hide()
        self._tell("")
        arguments = [*self.picker.arguments(), *(["--unlock"] if self._unlock else [])]
        self._monitor = job = self._host.run(
            Command("The monitor", ["monitor", *arguments], MonitorResult, Lane.WATCHING, (Limits, MachineSample))
        )
        job.reported.connect(self.show_event)
        job.failed.connect(self.problem.show_error)
        job.ended.connect(lambda: self._show_end(job))

    def stop(self) -> None:
        if job := self._monitor:
            job.cancel()
        self._monitor = None

    def show_event(self, event: Event) -> None:
        match event:
            case Limits():
                self._limits = event
            case Notice():
                self._tell(event.message)
            case MachineSample():
                self._add(event)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._draw()

    def _lay_out(self) -> None:
        caption, controls, column = QLabel("&Watch"), QHBoxLayout(), QVBoxLayout(self)
        caption.setBuddy(self.picker)
        for control in (caption, self.picker, self.range, self.paused, self.all_figures):
            controls.addWidget(control)
        controls.addStretch()
        for button in self.buttons.values():
            controls.addWidget(button)
        column.addLayout(controls)
        for widget in (
            self.problem,
            self.headline,
            self.news,
            self.process,
            self.table,
            self.charts,
            self.layers,
            self.strips,
        ):
            column.addWidget(widget, widget is self.charts)
        for not_yet in (self.process, self.table, self.buttons["Unlock…"], self.buttons["Diagnose"]):
            not_yet.hide()

    def _add(self, sample: MachineSample) -> None:
        self.timeline.add(sample.time, figures := figures_of(sample))
        self.tallies.add(figures)
        for drop in (drop for drop in sample.drops if drop.cause != "unknown"):
            self.charts.dropped_at.append(drop.began_at)
            self._tell(f"{time.strftime('%H:%M', time.localtime(drop.began_at))}: {drop.describe()}")
        self._undrawn += 1
        if not self.paused.isChecked():
            self.sample = sample
            if not self._tuning or self._undrawn >= _SAMPLES_PER_DRAWING_WHILE_TUNING:
                self._draw()

    def _draw(self) -> None:
        if not (sample := self.sample) or not self.isVisible():
            return
        self._undrawn = 0
        if self._monitor:
            self.headline.setText(headline(sample, self._limits))
        if sample.process:
            no_pages = sample.unavailable.get("pages")
            self.process.setText(f"{describe_process(sample.process)} {no_pages.for_window() if no_pages else ''}")
        self.process.setVisible(bool(sample.process))
        self.buttons["Diagnose"].setVisible(bool(sample.process and self._monitor))
        self.buttons["Unlock…"].setVisible(any(problem.unlockable for problem in sample.unavailable.values()))
        self.strips.show_cores(sample.cores, list(self._limits.node_sockets))
        self.layers.show_rates(sample.experts)
        self.charts.setVisible(not self.all_figures.isChecked())
        self.table.setVisible(self.all_figures.isChecked())
        if self.all_figures.isChecked():
            self._fill_table()
        else:
            self.charts.draw(sample, self.timeline, self.tallies, self._limits, _RANGES[self.range.currentText()])

    def _fill_table(self) -> None:
        rows = [
            [title, series.name, *tally.cells(), series.unit, tally.source]
            for panel, title in PANELS.items()
            for series, tally in self.tallies.of_panel(panel)
        ]
        self.table.fill(["", "", "Now", "Minimum", "Maximum", "Average", "Unit", "Source"], rows)

    def _tell(self, text: str) -> None:
        self.news.setText(text)
        self.news.setVisible(bool(text))

    def _show_end(self, job: Job) -> None:
        if job is not self._monitor or job.is_stopping:
            return
        self._monitor = None
        self.headline.setText("Not watching. Choose what to watch, to go on.")
        self._draw()

    def _restart_unlocked(self) -> None:
        self._unlock = True
        self._host.forget_password()
        self.watch()

    def _follow(self, job: Job) -> None:
        """Mark each job and each trial, since those are where settings change."""

        def mark_trial(event: Event) -> None:
            if isinstance(event, TrialEnded):
                self._tuning = True
                self.charts.changed_at.append(time.time())

        if not job.command.lane.is_exclusive:
            return
        self._tuning = False
        self.charts.changed_at.append(time.time())
        job.reported.connect(mark_trial)
        job.ended.connect(lambda: setattr(self, "_tuning", False))

    def _run(self, job: Job) -> None:
        self.problem.hide()
        job.failed.connect(self.problem.show_error)

    def _run_test_prompt(self) -> None:
        self._run(
            self._host.run(
                Command(
                    "Running a test prompt",
                    ["bench", *_TEST_PROMPT, *self._model_arguments()],
                    BenchResult,
                    Lane.MEASURING,
                )
            )
        )

    def _soak(self) -> None:
        job = self._host.run(
            Command(
                "Soaking",
                ["bandwidth", "--soak=10m", *(["--unlock"] if self._unlock else [])],
                SoakResult,
                Lane.MEASURING,
            )
        )
        job.succeeded.connect(lambda result: self._tell(" ".join(result.soak_summary)))
        self._run(job)

    def _export(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Export the readings", "rigtune-readings.csv", "CSV (*.csv)")
        if not path:
            return
        try:
            with replacing(Path(path)) as partial, partial.open("w", encoding="utf-8", newline="") as file:
                log = CsvLog(file)
                for at, figures in self.timeline:
                    log.write(at, figures)
        except RigtuneError as error:
            self.problem.show_error(str(error))
