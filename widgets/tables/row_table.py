"""A read-only table over a list of anything. It sorts numbers as numbers, and words only the rows that are seen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QFontMetrics, QResizeEvent
from PySide6.QtWidgets import QHeaderView, QTableView

from rigtune.widgets.parts.text import plain_tooltip
from rigtune.widgets.theme import Tone, theme

_ROW_HEIGHT = 30
_WIDEST_COLUMN = 320
_LEAST_CUT_COLUMN = 110
_ROWS_THAT_SIZE_COLUMNS = 30
_CELL_PADDING = 24
_ROLE = Qt.ItemDataRole
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_Index = QModelIndex | QPersistentModelIndex


@dataclass(frozen=True)
class Cell:
    text: str
    number: float | None = None  # with one, it is set to the right and sorted by that
    tone: Tone = "text"


CellsOf = Callable[[Any], Sequence[Cell | str]]


def figure(number: float | None, form: Callable[[float], str] = str, tone: Tone = "text") -> Cell:
    return Cell("unavailable", -math.inf, "muted") if number is None else Cell(form(number), number, tone)


class _Rows(QAbstractTableModel):
    def __init__(self, table: QTableView) -> None:
        super().__init__(table)
        self.headings: Sequence[str] = ()
        self.items: Sequence[Any] = ()
        self.order: list[int] = []
        self._cells_of: CellsOf = list
        self._cells: dict[int, list[Cell]] = {}
        self._figure_font = theme.font(tabular=True)

    def replace(self, headings: Sequence[str], items: Sequence[Any], cells_of: CellsOf) -> None:
        self.beginResetModel()
        self.headings = headings
        self.items = items
        self.order = list(range(len(items)))
        self._cells_of = cells_of
        self._cells = {}
        self.endResetModel()

    def renew(self, items: Sequence[Any], cells_of: CellsOf) -> None:
        self.items = items
        self._cells_of = cells_of
        self._cells = {}
        self.dataChanged.emit(self.index(0, 0), self.index(len(items) - 1, len(self.headings) - 1))

    def cell(self, item_index: int, column: int) -> Cell:
        if item_index not in self._cells:
            cells = self._cells_of(self.items[item_index])
            self._cells[item_index] = [cell if isinstance(cell, Cell) else Cell(cell) for cell in cells]
        return self._cells[item_index][column]

    def rowCount(self, parent: _Index | None = None) -> int:
        return len(self.order)

    def columnCount(self, parent: _Index | None = None) -> int:
        return len(self.headings)

    def data(self, index: _Index, role: int = _ROLE.DisplayRole) -> Any:
        cell = self.cell(self.order[index.row()], index.column())
        match role:
            case _ROLE.DisplayRole:
                return cell.text
            case _ROLE.ToolTipRole:
                return plain_tooltip(cell.text)
            case _ROLE.ForegroundRole if cell.tone != "text":
                return theme.colour(cell.tone)
            case _ROLE.FontRole if cell.number is not None:
                return self._figure_font
            case _ROLE.TextAlignmentRole if cell.number is not None:
                return _RIGHT
        return None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _ROLE.DisplayRole) -> Any:
        if orientation == Qt.Orientation.Vertical or section >= len(self.headings):
            return None
        if role == _ROLE.TextAlignmentRole:
            return _RIGHT if self.items and self.cell(0, section).number is not None else _LEFT
        return self.headings[section] if role == _ROLE.DisplayRole else None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        def key(item_index: int) -> tuple[float, str]:
            cell = self.cell(item_index, column)
            return (cell.number or 0.0, cell.text.casefold())

        if 0 <= column < len(self.headings):
            self.beginResetModel()
            self.order.sort(key=key, reverse=order == Qt.SortOrder.DescendingOrder)
            self.endResetModel()


class RowTable(QTableView):
    def __init__(self, name: str, sortable: bool = False, fitted: bool = False) -> None:
        """A `fitted` table is as tall as its rows. Any other scrolls. The last column takes the spare width."""
        super().__init__()
        self._fitted = fitted
        self._widths: list[int] = []  # that the columns would like
        self._rows = _Rows(self)
        self.setModel(self._rows)
        self.setAccessibleName(name)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setTabKeyNavigation(False)
        self.setWordWrap(False)
        self.setShowGrid(False)
        self.verticalHeader().hide()
        self.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        header = self.horizontalHeader()
        header.setFont(theme.font("small"))
        header.setHighlightSections(False)
        header.setStretchLastSection(True)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self.setSortingEnabled(sortable)
        if fitted:
            self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
            self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def fill(self, headings: Sequence[str], items: Sequence[Any], cells_of: CellsOf = list) -> None:
        """Without `cells_of`, each item is a row of cells already."""
        header = self.horizontalHeader()
        self._rows.replace(headings, items, cells_of)
        self._rows.sort(header.sortIndicatorSection(), header.sortIndicatorOrder())
        metrics = QFontMetrics(theme.font(tabular=True))  # the wider of the two
        self._widths = []
        for column, heading in enumerate(headings):
            texts = [heading, *(self.text(row, column) for row in range(min(len(items), _ROWS_THAT_SIZE_COLUMNS)))]
            self._widths.append(_CELL_PADDING + max(map(metrics.horizontalAdvance, texts)))
        self._fit_columns()
        if self._fitted:
            self.setFixedHeight((0 if header.isHidden() else header.sizeHint().height()) + len(items) * _ROW_HEIGHT)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit_columns()

    def refill(self, headings: Sequence[str], items: Sequence[Any], cells_of: CellsOf) -> None:
        """For figures that change while they are read: as many rows as before keep their selection and widths."""
        if len(items) == self.row_count() and headings == self._rows.headings:
            self._rows.renew(items, cells_of)
        else:
            self.fill(headings, items, cells_of)

    def row_count(self) -> int:
        return self._rows.rowCount()

    def text(self, row: int, column: int) -> str:
        return self._rows.cell(self._rows.order[row], column).text

    def selected(self) -> list[Any]:
        """In the order that they were given."""
        chosen = sorted(self._rows.order[index.row()] for index in self.selectionModel().selectedRows())
        return [self._rows.items[index] for index in chosen]

    def _fit_columns(self) -> None:
        """When room is short, the widest give way first."""
        cap = _WIDEST_COLUMN
        while cap > _LEAST_CUT_COLUMN and sum(min(cap, width) for width in self._widths) > self.viewport().width():
            cap -= 5
        for column, width in enumerate(self._widths):
            is_last = column == len(self._widths) - 1  # which is stretched over the rest
            self.setColumnWidth(column, min(_LEAST_CUT_COLUMN if is_last else cap, width))
