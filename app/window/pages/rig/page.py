"""The machine, live or replayed: what limits it, its map, and what is wrong with it."""

from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QGuiApplication, QResizeEvent, QShortcut, QShowEvent
from PySide6.QtWidgets import QFileDialog, QMenu, QStackedWidget

from rigtune.app.cli.results.machine import DoctorResult
from rigtune.app.hosts.background import in_background
from rigtune.app.hosts.command import Command
from rigtune.app.state.rig import Capture, Replay, Source
from rigtune.app.window.page import Context, Page
from rigtune.app.window.pages.rig.machine_card import MachineCard
from rigtune.app.window.pages.rig.missing_card import MissingCard
from rigtune.app.window.pages.rig.replay_bar import ReplayBar
from rigtune.app.window.pages.rig.sheets import BandwidthSheet, ChecksSheet, SelfTestSheet, Sheet
from rigtune.app.window.pages.rig.tasks import RECORDINGS, Tasks
from rigtune.app.window.pages.rig.watcher import Watcher
from rigtune.engine.base.events import Notice
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.doctor.verdicts import Examination
from rigtune.engine.telemetry.monitor.recording import EXAMPLE
from rigtune.engine.telemetry.overview.advice import Advice, advice_of
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.overview.verdict import verdict_of
from rigtune.widgets.machine.findings import Findings
from rigtune.widgets.machine.part_panel import PartPanel
from rigtune.widgets.machine.summary import Headline, Tiles
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import column, holder, row
from rigtune.widgets.theme import theme

_EXAMPLE_OPENS_AT_SECONDS = 160  # with a past to show, and shortly before its DIMMs throttle
_SIDE_SHARE = 0.222  # of the page's width, for the findings
_SIDE_WIDTHS = (244, 400)
_NARROW_BUTTON_WIDTH = 160
_SHORT_HEIGHT = 700  # below which the key figures give the map some of their room


class RigPage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.watcher = Watcher(context.host, self)
        self.tasks = Tasks(context, self.watcher, self)
        self.source: Source = self.watcher.watch
        self.problem = Banner()
        self.replay_bar = ReplayBar()
        self.headline = Headline()
        self.tune_button = button("Tune", context.tune, "primary", icon="lightning-fill", large=True)
        self.tiles = Tiles()
        self.machine = MachineCard(context)
        self.findings = Findings()
        self.part = PartPanel()
        self.missing = MissingCard()
        self._lay_out()
        self._add_actions()
        self._connect()
        if context.sysroot == LIVE_ROOT:
            context.state.topology.subscribe(self._take_topology)
            self.watcher.start()
        else:
            command = Command("Checking the machine", ["doctor", f"--sysroot={context.sysroot}"], DoctorResult)
            context.host.run(command, self._show_capture, self.problem.show_error)

    @cached_property
    def bandwidth_sheet(self) -> BandwidthSheet:
        return BandwidthSheet(self, [self.measure_action])

    @cached_property
    def checks_sheet(self) -> ChecksSheet:
        return ChecksSheet(self, [self._check_action, self._snapshot_action])

    @cached_property
    def self_test_sheet(self) -> SelfTestSheet:
        return SelfTestSheet(self, [self._self_test_action])

    def open_file(self, path: Path, seconds: float = 0) -> None:
        def play(replay: Replay) -> None:
            replay.seconds = seconds
            self.replay_bar.show_replay(replay)
            self._show_source(replay)

        self.problem.hide()
        self.status.set(f"Reading {path.name}…")
        in_background(self, lambda: Replay(path), play, self._fail_to_open)

    def open_example(self) -> None:
        self.open_file(EXAMPLE, _EXAMPLE_OPENS_AT_SECONDS)

    def show_own_machine(self) -> None:
        self.replay_bar.put_away()
        if not self.watcher.is_watching:
            self.watcher.start()
        self._show_source(self.watcher.watch)

    def draw(self) -> None:
        """Nothing is worked out or painted while the page cannot be seen."""
        if not self.isVisible() or self.window().isMinimized() or not (scene := self.source.scene()):
            return
        advice = advice_of(scene)
        description = self.context.state.model.value.description if scene.origin == "live" else None
        token_bytes = description.active_bytes_per_token if description else None
        self.headline.show_verdict(scene, verdict_of(scene, token_bytes))
        self.tiles.show_scene(scene)
        self.machine.show_scene(self.source, scene, advice)
        if place := self.machine.map.selection:
            self.part.show_part(scene, place, self.machine.seconds)
            self.missing.hide()
        else:
            self.findings.show_advice(scene, advice)
            self.missing.show_scene(scene)
        self._side.setCurrentWidget(self.part if place else self.findings)
        for sheet in self.findChildren(Sheet, options=Qt.FindChildOption.FindDirectChildrenOnly):
            if sheet.isVisible():
                sheet.show_scene(scene)
        self.status.set(self._status_of(scene))

    def showEvent(self, event: QShowEvent) -> None:
        self.draw()

    def resizeEvent(self, event: QResizeEvent) -> None:
        least, most = _SIDE_WIDTHS
        width = min(most, max(least, round(_SIDE_SHARE * self.width())))
        self._side_column.setFixedWidth(width)
        self.tune_button.setFixedWidth(width if width > least else _NARROW_BUTTON_WIDTH)
        self.tiles.make_short(self.height() < _SHORT_HEIGHT)

    def _lay_out(self) -> None:
        gap = theme.space.gap
        self._side = QStackedWidget()
        self._side.addWidget(self.findings)
        self._side.addWidget(self.part)
        self._side_column = holder(column((self._side, 1), self.missing, spacing=gap))
        self.tune_button.setFixedHeight(48)
        self.tune_button.setFont(theme.font("title"))
        self.tune_button.setToolTip("Find the fastest settings for the chosen model on your machine (Ctrl+T)")
        self.body.addWidget(self.problem)
        self.body.addWidget(self.replay_bar)
        self.body.addLayout(row((self.headline, 1), self.tune_button, spacing=gap))
        self.body.addWidget(self.tiles)
        self.body.addLayout(row((self.machine, 1), self._side_column, spacing=gap), 1)

    def _add_actions(self) -> None:
        self.measure_action = self.add_action("Measure this machine", self.tasks.measure, "Ctrl+M")
        self._own_actions = [self.measure_action]  # which work on this machine, and so not on a replay
        self._own_actions.append(self.add_action("Run a test prompt", self.tasks.run_test_prompt))
        self._own_actions.append(self.add_action("Run a heat soak of 10 min", self.tasks.soak))
        self._own_actions.append(self.add_action("Unlock counters and sensors…", self.watcher.unlock))
        self._add_separator()
        self.add_action("Node-to-node bandwidth…", lambda: self._open(self.bandwidth_sheet), "Ctrl+B")
        self.add_action("All checks…", lambda: self._open(self.checks_sheet))
        self._check_action = self.add_action("Check again", self.watcher.start, "F5")
        self._snapshot_action = self.add_action("Save a snapshot…", self._save_snapshot)
        self._self_test_action = self.add_action("Run the self-test", self.tasks.run_self_test)
        self._own_actions += [self._check_action, self._self_test_action]
        self._add_separator()
        self.pause_action = self.add_action("Pause", self._toggle_pause, "Ctrl+Space")
        self.pause_action.setCheckable(True)
        self.add_action("See an example rig", self.open_example)
        self.add_action("Open a recording…", self._ask_for_recording, "Ctrl+R")
        self._own_actions.append(self.add_action("Save the last hour as a recording…", self.tasks.save_recording))
        self.add_action("Export CSV…", lambda: self.tasks.export_csv(self.source.timeline))
        menu = QMenu(self)
        menu.addActions(self.actions())
        self.machine.more_button.setMenu(menu)

    def _add_separator(self) -> None:
        separator = QAction(self)
        separator.setSeparator(True)
        self.addAction(separator)

    def _connect(self) -> None:
        machine_map = self.machine.map
        for changed in (self.replay_bar.moved, self.machine.changed, machine_map.selected):
            changed.connect(self.draw)
        self.watcher.noticed.connect(self._show_notice)
        self.tasks.warned.connect(self.problem.show_warning)
        for failed in (self.watcher.failed, self.tasks.failed):
            failed.connect(self.problem.show_error)
        self.tasks.told.connect(self.problem.show_note)
        self.tasks.tested.connect(lambda result: self.self_test_sheet.show_result(result))
        self.findings.self_test_button.clicked.connect(self.tasks.run_self_test)
        self.watcher.changed.connect(self._follow_watcher)
        self.machine.picker.chosen.connect(self.problem.hide)
        self.machine.picker.chosen.connect(self.watcher.watch_process)
        self.replay_bar.close_button.clicked.connect(self.show_own_machine)
        self.tiles.step_wanted.connect(self._take_step)
        self.findings.acted.connect(self._act_on)
        self.findings.pointed.connect(lambda advice: machine_map.select(machine_map.part_of(advice).place))
        self.findings.checks_button.clicked.connect(lambda: self._open(self.checks_sheet))
        self.part.matrix_button.clicked.connect(lambda: self._open(self.bandwidth_sheet))
        self.part.close_button.clicked.connect(lambda: machine_map.select(""))
        self.missing.why_button.clicked.connect(lambda: machine_map.select("system"))
        self.missing.unlock_button.clicked.connect(self.watcher.unlock)
        self.missing.example_button.clicked.connect(self.open_example)
        QShortcut(Qt.Key.Key_Escape, self).activated.connect(lambda: machine_map.select(""))
        self.context.state.model.subscribe(lambda _: self.draw())

    def _take_topology(self, topology: Topology | None) -> None:
        """It comes sooner than the monitor's own."""
        self.watcher.watch.topology = self.watcher.watch.topology or topology
        self.draw()

    def _follow_watcher(self) -> None:
        self.context.state.activity.set(self.watcher.watch.activity if self.watcher.is_watching else "")
        self.machine.picker.show_watched(self.watcher.pid)
        if self.source is self.watcher.watch:
            self.draw()

    def _show_notice(self, notice: Notice) -> None:
        if notice.level == "note":
            self.problem.show_note(notice.message)
        else:
            self.problem.show_warning(notice.message)

    def _show_capture(self, result: DoctorResult) -> None:
        observed = result.observed
        self.replay_bar.show_capture()
        examination = Examination(result.topology, result, observed.bandwidth)
        self._show_source(Capture(examination, observed.sample, observed.throttle))

    def _show_source(self, source: Source) -> None:
        self.source = source
        is_own = source is self.watcher.watch
        for action in self._own_actions:
            action.setEnabled(is_own)
        self._snapshot_action.setEnabled(not isinstance(source, Replay))
        self.tune_button.setText("Tune" if is_own else "Tune my rig")
        self.machine.map.select("")

    def _fail_to_open(self, message: str) -> None:
        self.problem.show_error(message)
        self.status.set("")

    def _open(self, sheet: Sheet) -> None:
        sheet.bring_up()
        self.draw()

    def _ask_for_recording(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Open a recording", "", RECORDINGS)
        if path:
            self.open_file(Path(path))

    def _save_snapshot(self) -> None:
        self.tasks.save_snapshot(of_capture=isinstance(self.source, Capture))

    def _toggle_pause(self) -> None:
        watch = self.watcher.watch
        if isinstance(self.source, Replay):
            self.replay_bar.toggle()
        elif self.source is watch:
            watch.is_paused = not watch.is_paused
        self.pause_action.setChecked(watch.is_paused)
        self.draw()

    def _act_on(self, advice: Advice) -> None:
        if advice.step == "copy":
            QGuiApplication.clipboard().setText(advice.remedy)
        elif self.source is self.watcher.watch:
            self._take_step(advice.step)
        else:
            self.problem.show_note("That is for the owner of the machine that is shown. Go back to try it on yours.")

    def _take_step(self, step: str) -> None:
        steps: dict[str, Callable[[], None]] = {
            "unlock": self.watcher.unlock,
            "measure": self.tasks.measure,
            "soak": self.tasks.soak,
            "check-again": self.watcher.start,
            "test-prompt": self.tasks.run_test_prompt,
            "tune-placement": self.context.tune,
            "tune-cache": self.context.tune,
        }
        self.problem.hide()
        steps[step]()

    def _status_of(self, scene: Scene) -> str:
        if scene.origin != "live":
            return f"{scene.origin.capitalize()}: {scene.topology.describe()}"
        state = "Paused" if self.watcher.watch.is_paused else "Sampling every second"
        if not self.watcher.is_watching:
            state = "Not watching. Press F5 to go on"
        if not scene.bandwidth or not scene.bandwidth.measured_at:
            return state
        measured_at = datetime.fromisoformat(scene.bandwidth.measured_at)
        return f"{state}  ·  memory ceilings measured on {measured_at:%-d %b %Y}"
