"""Earlier tuning runs: open, resume, repeat, compare or delete them."""

from collections.abc import Callable

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QInputDialog, QPushButton

from rigtune.app.cli.results.tuning import HistoryResult
from rigtune.app.hosts.command import Command
from rigtune.app.window.page import Context, Page
from rigtune.engine.tuning.store.history import COLUMNS, Run, compare
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.tables.table import Table
from rigtune.widgets.text import label


class HistoryPage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._runs, self._deleted = list[Run](), list[int]()
        self.problem, self.hint, self.warning = Banner(), label(role="quiet"), label(role="heading")
        self.table, self.comparison = Table(visible_rows=10), Table(visible_rows=40)
        self.table.itemSelectionChanged.connect(self._show_selection)
        self.table.itemActivated.connect(lambda: self.buttons["Open and export"].click())
        actions: dict[str, Callable[[], object]] = {
            "Go to &Tune": context.tune,
            "O&pen and export": self._open,
            "&Resume": lambda: context.tune_wanted.emit(["tune", f"--resume={self._selected()[0].id}"]),
            "Rer&un": lambda: context.tune_wanted.emit(["tune", f"--rerun={self._selected()[0].id}"]),
            "&Note…": self._write_note,
            "&Delete": self._delete,
            "Undo d&elete": lambda: self._refresh(f"--restore={self._deleted.pop()}"),
        }
        self.buttons: dict[str, QPushButton] = {text.replace("&", ""): QPushButton(text) for text in actions}
        row, column = QHBoxLayout(), self.body
        row.addWidget(self.hint, 1)
        for button, action in zip(self.buttons.values(), actions.values(), strict=True):
            button.clicked.connect(action)
            row.addWidget(button)
        column.addLayout(row)
        for widget in (self.problem, self.table, self.warning, self.comparison):
            column.addWidget(widget)
        column.addStretch()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._refresh()

    def _refresh(self, *flags: str) -> None:
        self.problem.hide()
        command = Command("Reading the history", ["history", "--no-trials", *flags], HistoryResult)
        self.context.host.run(command, self._show_runs, self.problem.show_error)

    def _show_runs(self, listed: HistoryResult) -> None:
        self.table.clearSelection()
        self._runs = listed.runs
        self.table.fill(list(COLUMNS), [run.row() for run in self._runs])
        self.table.setVisible(bool(self._runs))
        self.hint.setText("Select two runs, with Ctrl, to compare them." if self._runs else "No run is recorded yet.")
        self._show_selection()

    def _selected(self) -> list[Run]:
        return [self._runs[row] for row in sorted(index.row() for index in self.table.selectionModel().selectedRows())]

    def _show_selection(self) -> None:
        runs = self._selected()
        one = runs[0] if len(runs) == 1 else None
        enabled = {
            "Open and export": one and one.profile,
            "Resume": one and one.can_resume,
            "Rerun": one and one.setup,
            "Note…": one,
            "Delete": one,
            "Undo delete": self._deleted,
        }
        for name, state in enabled.items():
            self.buttons[name].setEnabled(bool(state))
        self.buttons["Go to Tune"].setVisible(not self._runs)
        warning, facts = compare(runs[1], runs[0]) if len(runs) == 2 else ("", [])
        self.warning.setText(warning)
        self.comparison.fill(["", "Earlier", "Later"], [(name + " (differs)" * (a != b), a, b) for name, a, b in facts])
        self.warning.setVisible(bool(warning))
        self.comparison.setVisible(bool(facts))

    def _open(self) -> None:
        number = str(self._selected()[0].id)
        command = Command("Reading the run", ["history", "--compare", number, number], HistoryResult)
        origin = f"Replayed from run {number} of the history."
        self.context.host.run(
            command,
            lambda found: self.context.result_wanted.emit(found.runs[0].profile, origin),
            self.problem.show_error,
        )

    def _write_note(self) -> None:
        run = self._selected()[0]
        note, accepted = QInputDialog.getText(self, "Note", f"Note on run {run.id}", text=run.note)
        if accepted:
            self._refresh("--note", str(run.id), note)

    def _delete(self) -> None:
        self._deleted.append(number := self._selected()[0].id)
        self._refresh(f"--delete={number}")
