"""Earlier tuning runs: open, resume, repeat, compare or delete them, and see speed by build."""

from collections.abc import Callable

from PySide6.QtGui import QAction, QShowEvent
from PySide6.QtWidgets import QInputDialog, QPushButton

from rigtune.app.cli.results.tuning import HistoryResult
from rigtune.app.hosts.command import Command
from rigtune.app.hosts.job import Job
from rigtune.app.window.page import Context, Page
from rigtune.app.window.pages.history.builds import BuildsCard
from rigtune.app.window.pages.history.preview import Preview
from rigtune.app.window.pages.history.rows import ComparisonCard, fill_with_runs
from rigtune.app.window.pages.tune.export_dialog import ExportDialog
from rigtune.engine.base.units import counted
from rigtune.engine.tuning.store.history import Run
from rigtune.engine.tuning.store.profile import Profile
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import Kind, button
from rigtune.widgets.parts.cards import Card, EmptyState
from rigtune.widgets.parts.layouts import STRETCH, row
from rigtune.widgets.parts.text import ElidedLabel, label
from rigtune.widgets.tables.row_table import RowTable
from rigtune.widgets.theme import theme


class HistoryPage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._runs: list[Run] = []
        self._deleted: list[int] = []
        self._listing: Job | None = None
        self.buttons: dict[str, QPushButton] = {}
        self._actions: dict[str, QAction] = {}
        self.summary = ElidedLabel("Reading the history…", tone="soft")
        self.problem = Banner()
        self.table = RowTable("Runs", sortable=True)
        self.table.setMinimumHeight(180)
        self.comparison = ComparisonCard()
        self.preview = Preview()
        self.builds = BuildsCard()
        tune = button("Tune a model", context.tune, "primary", "lightning-fill", large=True)
        self.empty = EmptyState("clock-counter-clockwise", "No run is recorded yet", "Each tune is kept here.", tune)
        self._runs_card = Card()
        self._lay_out()
        self.table.selectionModel().selectionChanged.connect(self._show_selection)
        self.table.model().modelReset.connect(self._show_selection)
        self.table.activated.connect(self.buttons["Open"].click)
        context.state.last_tuned.subscribe(lambda _: self._reload_if_seen())
        self._show_selection()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._reload()

    def _lay_out(self) -> None:
        undo = self._add("Undo delete", self._restore, "arrow-counter-clockwise", "Ctrl+Z")
        tools = row(
            self._add("Open", self._open, "chart-line-up", kind="primary"),
            self._add("Export…", self._export, "export", "Ctrl+E"),
            self._add("Resume", lambda: self._tune("--resume"), "play"),
            self._add("Rerun", lambda: self._tune("--rerun"), "arrow-clockwise"),
            STRETCH,
            self._add("Note…", self._write_note, "pencil-simple", "F2"),
            self._add("Delete", self._delete, "trash", "Del"),
        )
        self._runs_card.body.addLayout(tools)
        self._runs_card.body.addWidget(self.table, 1)
        self.body.addLayout(row(label("History", "headline"), (self.summary, 1), undo, spacing=theme.space.padding))
        self.body.addWidget(self.problem)
        self.body.addWidget(self.empty, 1)
        self.body.addWidget(self._runs_card, 1)
        self.body.addWidget(self.comparison, 1)
        self.body.addWidget(self.preview)
        self.body.addWidget(self.builds)
        self.empty.hide()

    def _add(
        self, text: str, act: Callable[[], object], icon: str, shortcut: str = "", kind: Kind = "plain"
    ) -> QPushButton:
        self._actions[text] = self.add_action(text, act, shortcut)
        self.buttons[text] = button(text, act, kind, icon, shortcut)
        return self.buttons[text]

    def _reload_if_seen(self) -> None:
        if self.isVisible():
            self._reload()

    def _reload(self, *change: str) -> None:
        """A listing may be overtaken by a newer one. A change always runs to its end."""
        self.problem.hide()
        if self._listing:
            self._listing.cancel()
        command = Command("Reading the history", ["history", "--no-trials", *change], HistoryResult)
        job = self.context.host.run(command, self._show_runs, self._refuse)
        self._listing = None if change else job

    def _refuse(self, message: str, details: str) -> None:
        self.summary.setText("")
        self.problem.show_error(message, details)

    def _show_runs(self, listed: HistoryResult) -> None:
        if listed.runs != self._runs:  # or the selection would be lost for nothing
            self._runs = listed.runs
            fill_with_runs(self.table, listed.runs)
        self.empty.setVisible(not listed.runs)
        self._runs_card.setVisible(bool(listed.runs))
        hint = "Select two, with Ctrl, to compare them." if len(listed.runs) > 1 else ""
        self.summary.setText(f"{counted(len(listed.runs), 'run')}. {hint}" if listed.runs else "")
        self.builds.show_series(listed.builds)
        if listed.runs and not self.table.selected():
            self.table.selectRow(0)
        self._show_selection()

    def _show_selection(self) -> None:
        runs = self.table.selected()
        one = runs[0] if len(runs) == 1 else None
        allowed = {
            "Open": one and one.profile,
            "Export…": one and one.profile,
            "Resume": one and one.can_resume,
            "Rerun": one and one.setup,
            "Note…": one,
            "Delete": one,
            "Undo delete": self._deleted,
        }
        for text, state in allowed.items():
            self.buttons[text].setEnabled(bool(state))
            self._actions[text].setEnabled(bool(state))
        self.buttons["Undo delete"].setVisible(bool(self._deleted))
        self.comparison.setVisible(len(runs) == 2)
        if len(runs) == 2:
            self.comparison.compare(earlier=runs[1], later=runs[0])
        self.builds.setVisible(bool(self.builds.series) and len(runs) != 2)
        self.preview.setVisible(one is not None)
        if one:
            self.preview.show_run(one)
            self.builds.follow(one.id)

    def _with_whole_profile(self, use: Callable[[Profile, int], object]) -> None:
        """A listing leaves the trials out, and a comparison does not."""
        number = self.table.selected()[0].id

        def pass_on(found: HistoryResult) -> None:
            if found.runs[0].profile:
                use(found.runs[0].profile, number)
            else:
                self.problem.show_error(f"The trials of run {number} cannot be read. Rerun it.")

        command = Command("Reading the run", ["history", "--compare", str(number), str(number)], HistoryResult)
        self.context.host.run(command, pass_on, self.problem.show_error)

    def _open(self) -> None:
        self._with_whole_profile(self.context.run_wanted.emit)

    def _export(self) -> None:
        self._with_whole_profile(lambda profile, _: ExportDialog(profile, self.context, self).open())

    def _tune(self, flag: str) -> None:
        self.context.tune_wanted.emit(["tune", f"{flag}={self.table.selected()[0].id}"])

    def _write_note(self) -> None:
        run = self.table.selected()[0]
        note, agreed = QInputDialog.getText(self, "Note", f"Note on run {run.id}", text=run.note)
        if agreed:
            self._reload("--note", str(run.id), note)

    def _delete(self) -> None:
        self._deleted.append(self.table.selected()[0].id)
        self.table.clearSelection()
        self._reload(f"--delete={self._deleted[-1]}")

    def _restore(self) -> None:
        self._reload(f"--restore={self._deleted.pop()}")
        self._show_selection()
