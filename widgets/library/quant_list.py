"""A repository's quants: the size of each, how much of the memory it would take, and its predicted speed."""

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPen

from rigtune.engine.library.entries import Entry
from rigtune.widgets.charts.canvas import Canvas, text_width
from rigtune.widgets.library import wording
from rigtune.widgets.library.rows import Row, RowList, draw_button_face, draw_icon
from rigtune.widgets.theme import theme

_MARGIN = 14
_ROW_HEIGHT = 30
_BUTTON = 24
_SIZE_WIDTH = 60
_SPEED_WIDTH = 78
_LEAST_BAR_WIDTH = 24
_FULL_TURN = 360 * 16  # as Qt counts angles


class QuantList(RowList):
    def __init__(self) -> None:
        super().__init__("Quants on Hugging Face")
        self._download_shares: dict[str, float] = {}
        self._name_width = 0.0

    def sizeHint(self) -> QSize:
        return QSize(200, 2 * _ROW_HEIGHT)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def show_quants(self, entries: list[Entry]) -> None:
        self._name_width = max((text_width(_name(entry), "code") for entry in entries), default=0)
        self.show_rows(entries)

    def show_downloads(self, shares: dict[str, float]) -> None:
        self._download_shares = shares
        self.viewport().update()

    def height_of(self, row: Row) -> int:
        return _ROW_HEIGHT

    def button_area(self, area: QRectF, entry: Entry) -> QRectF | None:
        if entry.local_path or entry.path in self._download_shares:
            return None
        return _corner(area)

    def draw_row(self, canvas: Canvas, area: QRectF, row: Row, is_selected: bool) -> None:
        assert isinstance(row, Entry)
        colours = theme.colours
        corner = _corner(area)
        speed = QRectF(corner.left() - 8 - _SPEED_WIDTH, area.top(), _SPEED_WIDTH, area.height())
        name = QRectF(_MARGIN, area.top(), min(self._name_width, speed.left() - _SIZE_WIDTH - _MARGIN), area.height())
        size = QRectF(name.right(), area.top(), _SIZE_WIDTH, area.height())
        canvas.text(name, _name(row), colours.text, "code")
        canvas.text(size, wording.short_size(row.tensor_bytes or 0), colours.soft, side="right")
        bar = QRectF(size.right() + 10, area.center().y() - 3, speed.left() - size.right() - 12, 6)
        if row.prediction and bar.width() >= _LEAST_BAR_WIDTH:
            memory = row.prediction.memory
            share = memory.total_bytes / max(1, sum(node.capacity_bytes or 0 for node in memory.nodes))
            canvas.bar(bar, colours.window if is_selected else colours.track)
            bar.setWidth(max(4, bar.width() * min(1, share)))
            canvas.bar(bar, colours.neutral_bar if memory.fits else colours.warning)
        is_bad = row.error or wording.is_short(row)
        canvas.text(speed, _speed(row), colours.warning if is_bad else colours.soft, side="right")

        if row.local_path:
            draw_icon(canvas, corner.left() + 5, corner.center().y(), "check", "muted")
        elif row.path in self._download_shares:
            _draw_ring(canvas, corner.adjusted(5, 5, -5, -5), self._download_shares[row.path])
        else:
            draw_button_face(canvas, corner)
            draw_icon(canvas, corner.left() + 5, corner.center().y(), "download-simple", "text")


def _name(entry: Entry) -> str:
    return entry.quant or entry.model


def _speed(entry: Entry) -> str:
    if entry.error:
        return "Unreadable"
    if entry.fits is None:
        return "reading…"
    if wording.is_short(entry):
        return "Too large"
    return f"{wording.speed(entry)} tok/s" if entry.decode_tps else "Fits"


def _corner(area: QRectF) -> QRectF:
    return QRectF(area.right() - _MARGIN - _BUTTON, area.center().y() - _BUTTON / 2, _BUTTON, _BUTTON)


def _draw_ring(canvas: Canvas, area: QRectF, share: float) -> None:
    canvas.painter.setBrush(Qt.BrushStyle.NoBrush)
    for colour, span in ((theme.colours.track, 1.0), (theme.colours.accent, share)):
        canvas.painter.setPen(QPen(QColor(colour), 2.5))
        canvas.painter.drawArc(area, _FULL_TURN // 4, -round(span * _FULL_TURN))
