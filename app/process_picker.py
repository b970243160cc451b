"""Chooses what the Live page watches: the whole machine, or one process."""

import psutil
from PySide6.QtWidgets import QComboBox

from rigtune.engine.units import format_bytes

WHOLE_MACHINE = "Whole machine"
_LISTED = 12


class ProcessPicker(QComboBox):
    """Lists the largest processes, since one that holds a model is among them. A number can be typed too."""

    def __init__(self) -> None:
        super().__init__(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self.addItem(WHOLE_MACHINE)
        self.setMinimumWidth(240)
        self.setToolTip("Choose a process, or type its number.")

    def arguments(self) -> list[str]:
        text = self.currentText().strip()
        return [] if text in ("", WHOLE_MACHINE) else [f"--pid={text.split()[0]}"]

    def showPopup(self) -> None:
        known = [process.info for process in psutil.process_iter(["pid", "name", "memory_info"])]
        sized = sorted((info["memory_info"].rss, info["pid"], info["name"]) for info in known if info["memory_info"])
        chosen = self.currentText()
        self.clear()
        self.addItems(
            [WHOLE_MACHINE, *(f"{pid} {name}, {format_bytes(rss)}" for rss, pid, name in sized[::-1][:_LISTED])]
        )
        self.setEditText(chosen)
        super().showPopup()
