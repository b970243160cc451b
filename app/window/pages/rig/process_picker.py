"""Chooses what the Rig page watches: the whole machine, or one process."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox

from rigtune.app.cli.results.machine import ProcessListResult
from rigtune.app.hosts.command import Command
from rigtune.app.hosts.host import Host

WHOLE_MACHINE = "Whole machine"


class ProcessPicker(QComboBox):
    """Lists the largest processes. A number can be typed too."""

    chosen = Signal(list)  # the monitor's arguments

    def __init__(self, host: Host) -> None:
        super().__init__(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self._host = host
        self._watched: list[str] = []
        self.addItem(WHOLE_MACHINE)
        self.setFixedWidth(160)
        self.setProperty("compact", True)
        self.setAccessibleName("Process to watch")
        self.setToolTip("Watch and diagnose a process: choose it, or type its number.")
        self.view().setMinimumWidth(280)
        self.activated.connect(self._announce)
        if field := self.lineEdit():
            field.returnPressed.connect(self._announce)

    def show_watched(self, arguments: list[str]) -> None:
        """Goes back to the whole machine once the process has ended."""
        if self._watched and not arguments:
            self._watched = []
            self.setCurrentText(WHOLE_MACHINE)

    def showPopup(self) -> None:
        self._host.run(Command("Listing processes", ["monitor", "--list"], ProcessListResult), self._offer)

    def _announce(self) -> None:
        text = self.currentText().strip()
        arguments = [] if text in ("", WHOLE_MACHINE) else [f"--pid={text.split()[0]}"]
        if field := self.lineEdit():
            field.setCursorPosition(0)
        if arguments != self._watched:
            self._watched = arguments
            self.chosen.emit(arguments)

    def _offer(self, listed: ProcessListResult) -> None:
        chosen = self.currentText()
        self.clear()
        self.addItems([WHOLE_MACHINE, *(process.describe() for process in listed.processes)])
        self.setEditText(chosen)
        super().showPopup()
