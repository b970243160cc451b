"""Chooses what the Rig page watches: the whole machine, or one process."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox

from rigtune.app.cli.results.machine import ProcessListResult
from rigtune.app.hosts.command import Command
from rigtune.app.hosts.host import Host

WHOLE_MACHINE = "Whole machine"


class ProcessPicker(QComboBox):
    """Lists the largest processes. A number can be typed too."""

    chosen = Signal(str)  # a process's number, or nothing

    def __init__(self, host: Host) -> None:
        super().__init__(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self._host = host
        self._watched = ""
        self.addItem(WHOLE_MACHINE)
        self.setFixedWidth(160)
        self.setProperty("compact", True)
        self.setAccessibleName("Process to watch")
        self.setToolTip("Watch and diagnose a process: choose it, or type its number.")
        self.view().setMinimumWidth(280)
        self.activated.connect(self._announce)
        if field := self.lineEdit():
            field.returnPressed.connect(self._announce)

    def show_watched(self, pid: str) -> None:
        """For when the process has ended, or was not chosen here. It leaves alone what is being typed."""
        if pid != self._watched:
            self._watched = pid
            self.setEditText(pid or WHOLE_MACHINE)

    def showPopup(self) -> None:
        self._host.run(Command("Listing processes", ["monitor", "--list"], ProcessListResult), self._offer)

    def _announce(self) -> None:
        text = self.currentText().strip()
        self._watched = "" if text in ("", WHOLE_MACHINE) else text.split()[0]
        if field := self.lineEdit():
            field.setCursorPosition(0)
        self.chosen.emit(self._watched)

    def _offer(self, listed: ProcessListResult) -> None:
        chosen = self.currentText()
        self.clear()
        self.addItems([WHOLE_MACHINE, *(process.describe() for process in listed.processes)])
        self.setEditText(chosen)
        super().showPopup()
