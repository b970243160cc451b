"""Where a token's time goes, as one divided bar for each contender."""

from dataclasses import dataclass

from PySide6.QtCore import QRectF

from rigtune.widgets.charts.canvas import LINE_HEIGHT, Canvas, Painted, text_width
from rigtune.widgets.theme import theme

_BAR_HEIGHT = 24
_ROW_HEIGHT = 32
_TOTAL_ROOM = 66


@dataclass(frozen=True)
class Share:
    name: str
    colour: str  # its name in the theme
    milliseconds: float
    tip: str = ""


class TimeBars(Painted):
    def __init__(self) -> None:
        super().__init__("Where a token's time goes")
        self.rows: dict[str, list[Share]] = {}
        self._empty_text = ""
        self.setFixedHeight(2 * _ROW_HEIGHT + LINE_HEIGHT + 2)

    def show_rows(self, rows: dict[str, list[Share]], empty_text: str = "") -> None:
        self.rows = rows
        self._empty_text = empty_text
        self.update()

    def draw(self, canvas: Canvas) -> None:
        colours = theme.colours
        if not self.rows:
            canvas.text(QRectF(self.rect()), self._empty_text, colours.muted, "body", "centre")
            return
        totals = {name: sum(share.milliseconds for share in shares) for name, shares in self.rows.items()}
        start = 14 + max(map(text_width, self.rows))
        scale = (self.width() - start - _TOTAL_ROOM) / (max(totals.values()) or 1)
        for index, (name, shares) in enumerate(self.rows.items()):
            top = index * _ROW_HEIGHT
            canvas.text(QRectF(0, top, start, _BAR_HEIGHT), name, colours.soft)
            left = start
            for share in shares:
                _draw_share(canvas, share, QRectF(left, top, scale * share.milliseconds, _BAR_HEIGHT))
                left += scale * share.milliseconds
            total = f"{_milliseconds(totals[name])} ms"
            canvas.text(QRectF(left + 6, top, _TOTAL_ROOM - 6, _BAR_HEIGHT), total, colours.text, "small_strong")
        legend = {share.name: getattr(colours, share.colour) for shares in self.rows.values() for share in shares}
        place = QRectF(start, self.height() - LINE_HEIGHT, self.width() - start, LINE_HEIGHT)
        canvas.legend(place, list(legend.items()))


def _draw_share(canvas: Canvas, share: Share, area: QRectF) -> None:
    figure = _milliseconds(share.milliseconds)
    if area.width() > 2:
        canvas.bar(area.adjusted(0, 0, -1.5, 0), getattr(theme.colours, share.colour))
    if area.width() > text_width(figure, "small_strong") + 14:
        canvas.text(area.adjusted(7, 0, 0, 0), figure, theme.colours.on_accent, "small_strong")
    canvas.tip(area, f"{share.name}: {figure} ms\n{share.tip}".strip())


def _milliseconds(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2f}"
