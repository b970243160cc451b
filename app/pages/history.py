"""Earlier tuning runs: open, resume, repeat, compare or delete them."""

from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QInputDialog, QPushButton, QVBoxLayout, QWidget

from rigtune.app.hosts import Host, Remote
from rigtune.app.remote_history import RemoteHistory
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.tuning.store.history import COLUMNS, History, Run, compare
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.table import Table
from rigtune.widgets.text import label


class HistoryPage(QWidget):
    opened = Signal(object)  # a run with a profile
    tune = Signal(list)  # arguments for the tuner, or none to show its page

    def __init__(self, host: Host) -> None:
        super().__init__()
        self._history = RemoteHistory(host) if isinstance(host, Remote) else History()
        self._runs, self._deleted = list[Run](), list[int]()
        self.problem, self.hint, self.warning = Banner(), label(role="quiet"), label(role="heading")
        self.table, self.comparison = Table(visible_rows=10), Table(visible_rows=40)
        self.table.itemSelectionChanged.connect(self._show_selection)
        self.table.itemActivated.connect(lambda: self.buttons["Open and export"].click())
        actions: dict[str, Callable[[], object]] = {
            "Go to &Tune": lambda: self.tune.emit([]),
            "O&pen and export": self._open,
            "&Resume": lambda: self.tune.emit([f"--resume={self._selected()[0].id}"]),
            "Rer&un": lambda: self.tune.emit([f"--rerun={self._selected()[0].id}"]),
            "&Note…": self._write_note,
            "&Delete": self._delete,
            "Undo d&elete": lambda: self._refresh(lambda: self._history.change(self._deleted.pop(), deleted=False)),
        }
        self.buttons: dict[str, QPushButton] = {text.replace("&", ""): QPushButton(text) for text in actions}
        row, column = QHBoxLayout(), QVBoxLayout(self)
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

    def _refresh(self, change: Callable[[], None] = lambda: None) -> None:
        self.problem.hide()
        self.table.clearSelection()
        try:
            change()
            self._runs = self._history.runs()
        except RigtuneError as error:
            self.problem.show_error(str(error))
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
        try:
            self.opened.emit(self._history.run(self._selected()[0].id))  # with its trials, which the list lacks
        except RigtuneError as error:
            self.problem.show_error(str(error))

    def _write_note(self) -> None:
        run = self._selected()[0]
        note, accepted = QInputDialog.getText(self, "Note", f"Note on run {run.id}", text=run.note)
        if accepted:
            self._refresh(lambda: self._history.change(run.id, note=note))

    def _delete(self) -> None:
        self._deleted.append(number := self._selected()[0].id)
        self._refresh(lambda: self._history.change(number, deleted=True))
