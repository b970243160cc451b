"""A list whose rows are painted, and may each have something to click."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QResizeEvent
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from rigtune.engine.library.entries import Entry
from rigtune.widgets.charts.canvas import Canvas
from rigtune.widgets.library.wording import spoken
from rigtune.widgets.parts.text import plain_tooltip
from rigtune.widgets.theme import Tone, faded, theme

Index = QModelIndex | QPersistentModelIndex
_TOP = QModelIndex()


@dataclass(frozen=True)
class Heading:
    title: str
    note: str = ""
    is_first: bool = False


Row = Heading | Entry


class _Rows(QAbstractListModel):
    def __init__(self, parent: QListView) -> None:
        super().__init__(parent)
        self.rows: Sequence[Row] = []

    def rowCount(self, parent: Index = _TOP) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def flags(self, index: Index) -> Qt.ItemFlag:
        is_heading = index.isValid() and isinstance(self.rows[index.row()], Heading)
        return Qt.ItemFlag.NoItemFlags if is_heading else super().flags(index)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        row = self.rows[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:  # by which typing finds a row
            return row.title if isinstance(row, Heading) else row.model
        if role not in (Qt.ItemDataRole.AccessibleTextRole, Qt.ItemDataRole.ToolTipRole):
            return None
        text = f"{row.title}\n{row.note}".strip() if isinstance(row, Heading) else spoken(row)
        return plain_tooltip(text) if role == Qt.ItemDataRole.ToolTipRole else text


class _Delegate(QStyledItemDelegate):
    def __init__(self, view: "RowList") -> None:
        super().__init__(view)
        self._view = view

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return QSize(1, self._view.height_of(self._view.rows[index.row()]))

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        painter.save()
        canvas = Canvas(painter)
        area = QRectF(option.rect)
        is_selected = bool(option.state & QStyle.StateFlag.State_Selected)
        is_hovered = bool(option.state & QStyle.StateFlag.State_MouseOver)
        row = self._view.rows[index.row()]
        if isinstance(row, Entry) and (is_selected or is_hovered):
            colour = theme.colours.selected if is_selected else faded(theme.colours.selected, 0.4)
            canvas.bar(area.adjusted(7, 1, -7, -1), colour, radius=6)
        self._view.draw_row(canvas, area, row, is_selected)
        painter.restore()


class RowList(QListView):
    selected = Signal(Entry)
    acted_on = Signal(Entry)  # its button was clicked
    opened = Signal(Entry)  # by a double click or Enter

    def __init__(self, name: str) -> None:
        super().__init__()
        self._model = _Rows(self)
        self._pressed_path: str | None = None
        self.setModel(self._model)
        self.setItemDelegate(_Delegate(self))
        self.setAccessibleName(name)
        self.setMouseTracking(True)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalScrollBar().setSingleStep(20)
        self.activated.connect(lambda index: self.opened.emit(self.rows[index.row()]))
        self.clicked.connect(self._announce)  # again, since another list may have been used meanwhile

    def height_of(self, row: Row) -> int:
        raise NotImplementedError

    def draw_row(self, canvas: Canvas, area: QRectF, row: Row, is_selected: bool) -> None:
        raise NotImplementedError

    def button_area(self, area: QRectF, entry: Entry) -> QRectF | None:
        raise NotImplementedError

    @property
    def rows(self) -> Sequence[Row]:
        return self._model.rows

    @property
    def current(self) -> Entry | None:
        row = self.rows[self.currentIndex().row()] if self.selectedIndexes() else None
        return row if isinstance(row, Entry) else None

    def show_rows(self, rows: Sequence[Row]) -> None:
        """The selection and the scrolled place are kept, and nothing is announced."""
        current = self.current
        scrolled = self.verticalScrollBar().value()
        self._model.beginResetModel()
        self._model.rows = rows
        self._model.endResetModel()
        if current:
            self.blockSignals(True)
            self.select(current.path)
            self.blockSignals(False)
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scrolled)

    def select(self, path: str) -> bool:
        for number, row in enumerate(self.rows):
            if isinstance(row, Entry) and row.path == path:
                self.setCurrentIndex(self._model.index(number))
                return True
        return False

    def currentChanged(self, current: Index, previous: Index) -> None:
        super().currentChanged(current, previous)
        if current.isValid():
            self._announce(current)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.scheduleDelayedItemsLayout()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pressed_path is None:
            super().mouseMoveEvent(event)
        is_on_button = self._button_under(event) is not None
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor if is_on_button else Qt.CursorShape.ArrowCursor)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """A button does not select its row until it is let go, since what shows the selection may move the list."""
        entry = self._button_under(event) if event.button() == Qt.MouseButton.LeftButton else None
        self._pressed_path = entry.path if entry else None
        if not entry:
            super().mousePressEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        entry = self._button_under(event)
        if self._pressed_path is None:
            super().mouseReleaseEvent(event)
        elif entry and entry.path == self._pressed_path:
            self.select(entry.path)
            self.selected.emit(entry)
            self.acted_on.emit(entry)
        self._pressed_path = None

    def _announce(self, index: Index) -> None:
        row = self.rows[index.row()]
        if isinstance(row, Entry):
            self.selected.emit(row)

    def _button_under(self, event: QMouseEvent) -> Entry | None:
        index = self.indexAt(event.position().toPoint())
        row = self.rows[index.row()] if index.isValid() else None
        if not isinstance(row, Entry):
            return None
        button = self.button_area(QRectF(self.visualRect(index)), row)
        return row if button and button.contains(event.position()) else None


def draw_icon(canvas: Canvas, left: float, middle: float, name: str, tone: Tone, pixels: int = 14) -> None:
    theme.icon(name, tone).paint(canvas.painter, round(left), round(middle - pixels / 2), pixels, pixels)


def draw_button_face(canvas: Canvas, area: QRectF) -> None:
    canvas.bar(area, theme.colours.outline, radius=6)
    canvas.bar(area.adjusted(1, 1, -1, -1), theme.colours.raised, radius=5)
