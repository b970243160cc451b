"""Chooses what the Live page watches: the whole machine, or one process."""

from contextlib import suppress

import msgspec
from PySide6.QtWidgets import QComboBox

from rigtune.app.hosts import Host, Remote
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.machine.processes import Listed, largest_processes

WHOLE_MACHINE = "Whole machine"


class _Listing(msgspec.Struct):
    processes: list[Listed]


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
        chosen, host, listed = self.currentText(), self._host, list[Listed]()
        with suppress(RigtuneError):  # a number can still be typed
            listed = (
                host.call(["monitor", "--list"], _Listing).processes
                if isinstance(host, Remote)
                else largest_processes()
            )
        self.clear()
        self.addItems([WHOLE_MACHINE, *(process.describe() for process in listed)])
        self.setEditText(chosen)
        super().showPopup()
