"""Candidates by name, in groups, each a bar with its interval."""

from dataclasses import dataclass
from typing import Literal

from PySide6.QtCore import QPointF, QRect, QRectF
from PySide6.QtGui import QColor

from rigtune.widgets.charts.canvas import LINE_HEIGHT, Canvas, Painted, format_speed, round_ticks, text_width
from rigtune.widgets.theme import mixed, theme

Standing = Literal["baseline", "tried", "led", "best"]
_LEAST_ROW_HEIGHT = 19
_MOST_ROW_HEIGHT = 44
_GROUP_GAP = 7
_AXIS_HEIGHT = 22
_FIGURE_ROOM = 62  # after the longest bar
_LONGEST_INTERVAL = 1.25  # times the fastest speed; a wider one would squeeze the bars


@dataclass(frozen=True)
class Bar:
    group: str
    name: str
    speed: float | None
    interval: tuple[float, float] | None = None
    standing: Standing = "tried"
    warning: str = ""  # without a speed, the cause
    tip: str = ""


class CandidateBars(Painted):
    def __init__(self) -> None:
        super().__init__("Candidates")
        self.bars: list[Bar] = []
        self._lane = QRectF()
        self._top_speed = 1.0
        self.show_bars([])

    def show_bars(self, bars: list[Bar]) -> None:
        """The bars of a group must be neighbours."""
        self.bars = bars
        self.setMinimumHeight(max(120, len(bars) * _LEAST_ROW_HEIGHT + self._gaps_height() + _AXIS_HEIGHT))
        self.update()

    def draw(self, canvas: Canvas) -> None:
        colours = theme.colours
        if not self.bars:
            canvas.text(QRectF(self.rect()), "The baseline is measured first.", colours.muted, "body", "centre")
            return
        group_width = 12 + max(text_width(bar.group) for bar in self.bars)
        name_width = min(0.36 * self.width(), 14 + max(text_width(bar.name, "small_strong") for bar in self.bars))
        room = self.height() - _AXIS_HEIGHT - self._gaps_height()
        row_height = min(_MOST_ROW_HEIGHT, room / len(self.bars))
        left = group_width + name_width
        self._lane = QRectF(left, 0, self.width() - left, row_height * len(self.bars) + self._gaps_height())
        fastest = max(bar.speed or 0 for bar in self.bars) or 1
        highest = max(bar.interval[1] if bar.interval else 0 for bar in self.bars)
        self._top_speed = max(fastest, min(highest, _LONGEST_INTERVAL * fastest))
        self._draw_axis(canvas)
        top = 0.0
        for index, bar in enumerate(self.bars):
            begins_group = index == 0 or bar.group != self.bars[index - 1].group
            if begins_group and index:
                y = round(top + _GROUP_GAP / 2) + 0.5
                canvas.line(QPointF(0, y), QPointF(self.width(), y), colours.border)
                top += _GROUP_GAP
            if begins_group:
                canvas.text(QRectF(0, top, group_width, row_height), bar.group, colours.muted)
            self._draw_row(canvas, bar, QRectF(group_width, top, self.width() - group_width, row_height))
            top += row_height

    def _gaps_height(self) -> int:
        return _GROUP_GAP * max(0, len({bar.group for bar in self.bars}) - 1)

    def _x(self, speed: float) -> float:
        return self._lane.left() + min(1, speed / self._top_speed) * (self._lane.width() - _FIGURE_ROOM)

    def _draw_axis(self, canvas: Canvas) -> None:
        lane = self._lane
        for tick in round_ticks(self._top_speed, max(2, int(lane.width() // 60))):
            x = round(self._x(tick)) + 0.5
            canvas.line(QPointF(x, 0), QPointF(x, lane.bottom()), theme.colours.border)
            place = QRectF(x - 30, lane.bottom() + 5, 60, LINE_HEIGHT)
            canvas.text(place, f"{tick:,g}", theme.colours.muted, side="centre")
        for bar in self.bars:
            if bar.standing == "baseline" and bar.speed:
                x = self._x(bar.speed)
                canvas.line(QPointF(x, 0), QPointF(x, lane.bottom()), theme.colours.muted, dashed=True)

    def _draw_row(self, canvas: Canvas, bar: Bar, area: QRectF) -> None:
        colours = theme.colours
        is_strong = bar.standing in ("led", "best")
        ink = colours.text if is_strong else colours.soft
        name = QRectF(area.left(), area.top(), self._lane.left() - area.left() - 8, area.height())
        canvas.text(name, bar.name, ink, "small_strong" if is_strong else "small")
        canvas.tip(area, bar.tip)
        end = self._lane.left()
        if bar.speed:
            end = self._draw_bar(canvas, bar, bar.speed, area) + 7
            figure = format_speed(bar.speed)
            width = text_width(figure, "small_strong")
            canvas.bar(QRectF(end - 2, area.center().y() - 7, width + 4, 14), colours.card)
            canvas.text(
                QRectF(end, area.top(), width, area.height()), figure, ink, "small_strong" if is_strong else "small"
            )
            end += width + 5
        if bar.warning:
            if not bar.speed:  # the grid would cross its words
                canvas.bar(QRectF(end, area.top() + 2, area.right() - end, area.height() - 4), colours.card)
            icon = QRect(round(end), round(area.center().y()) - 7, 14, 14)
            theme.icon("warning-fill", "warning").paint(canvas.painter, icon)
            words = QRectF(end + 18, area.top(), area.right() - end - 18, area.height())
            if not bar.speed or text_width(bar.warning) <= words.width():
                canvas.text(words, bar.warning, colours.warning)

    def _draw_bar(self, canvas: Canvas, bar: Bar, speed: float, area: QRectF) -> float:
        """Return where it ends, with its interval."""
        colours = theme.colours
        fills = {
            "baseline": QColor(colours.neutral_bar),
            "tried": mixed(colours.card, colours.neutral_bar, 0.6),
            "led": mixed(colours.card, colours.accent, 0.55),
            "best": QColor(colours.accent),
        }
        height = min(20, 0.64 * area.height())
        middle = area.center().y()
        left = self._lane.left()
        canvas.bar(QRectF(left, middle - height / 2, self._x(speed) - left, height), fills[bar.standing])
        if not bar.interval:
            return self._x(speed)
        low, high = (self._x(end) for end in bar.interval)
        canvas.line(QPointF(low, middle), QPointF(high, middle), colours.text, 1.2)
        caps = (low, high) if bar.interval[1] <= self._top_speed else (low,)  # an open end runs off the scale
        for x in caps:
            canvas.line(QPointF(x, middle - 3.5), QPointF(x, middle + 3.5), colours.text, 1.2)
        return high
