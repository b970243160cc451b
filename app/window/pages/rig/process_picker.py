"""Chooses what the Live page watches: the whole machine, or one process."""

from PySide6.QtWidgets import QComboBox

from rigtune.app.cli.results.machine import ProcessListResult
from rigtune.app.hosts.command import Command
from rigtune.app.hosts.host import Host

WHOLE_MACHINE = "Whole machine"


class ProcessPicker(QComboBox):
    """Lists the largest processes. A number can be typed too."""

    def __init__(self, host: Host) -> None:
        super().__init__(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self._host = host
        self.addItem(WHOLE_MACHINE)
        self.setMinimumWidth(240)
        self.setToolTip("Choose a process, or type its number.")

    def arguments(self) -> list[str]:
        text = self.currentText().strip()
        return [] if text in ("", WHOLE_MACHINE) else [f"--pid={text.split()[0]}"]

    def showPopup(self) -> None:
        self._host.run(Command("Listing processes", ["monitor", "--list"], ProcessListResult), self._offer)

    def _offer(self, listed: ProcessListResult) -> None:
        chosen = self.currentText()
        self.clear()
        self.addItems([WHOLE_MACHINE, *(process.describe() for process in listed.processes)])
        self.setEditText(chosen)
        super().showPopup()
