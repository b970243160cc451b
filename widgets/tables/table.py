"""A read-only table that is as tall as its rows, and sorts numbers as numbers."""

import html
import math
from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTableWidget, QTableWidgetItem

_ROW_PIXELS = 24
_NUMBER = Qt.ItemDataRole.UserRole


class _NumberCell(QTableWidgetItem):
    def __lt__(self, other: QTableWidgetItem) -> bool:
        return self.data(_NUMBER) < other.data(_NUMBER)


def number_cell(number: float | None, form: str = "{}") -> QTableWidgetItem:
    cell = _NumberCell("unavailable" if number is None else form.format(number))
    cell.setData(_NUMBER, -math.inf if number is None else float(number))
    cell.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
    return cell


class Table(QTableWidget):
    def __init__(self, visible_rows: int = 16, sortable: bool = False) -> None:
        super().__init__()
        self._visible_rows, self._sortable = visible_rows, sortable
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setAccessibleName("Figures")
        self.setTabKeyNavigation(False)
        self.setWordWrap(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(_ROW_PIXELS)
        self.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        self.horizontalHeader().setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        self.fill([], [])

    def fill(self, headings: list[str], rows: Sequence[Sequence[object]]) -> None:
        self.setSortingEnabled(False)  # or rows would move while they are filled
        self.setColumnCount(len(headings))
        self.setHorizontalHeaderLabels(headings)
        self.setRowCount(len(rows))
        for row, values in enumerate(rows):
            for column, value in enumerate(values):
                cell = value if isinstance(value, QTableWidgetItem) else QTableWidgetItem(str(value or ""))
                cell.setToolTip(f"<p>{html.escape(cell.text())}</p>" if cell.text() else "")
                self.setItem(row, column, cell)
        self.setSortingEnabled(self._sortable)
        self.horizontalHeader().setStretchLastSection(bool(rows) and not isinstance(rows[0][-1], _NumberCell))
        self.resizeColumnsToContents()
        rows_pixels = min(len(rows), self._visible_rows) * self.verticalHeader().defaultSectionSize()
        self.setFixedHeight(self.horizontalHeader().sizeHint().height() + rows_pixels + 2 * self.frameWidth())
