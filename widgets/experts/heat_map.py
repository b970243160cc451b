"""Every expert as a cell, by layer, brighter the more it is used, with those in the cache outlined."""

from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QLinearGradient, QPen

from rigtune.widgets.charts.canvas import LINE_HEIGHT, Canvas, Painted, text_width
from rigtune.widgets.theme import faded, mixed, theme

_BRIGHTEST_QUANTILE = 0.99  # so that one very popular expert does not dim the rest
_LEAST_GRIDDED_PIXELS = 4
_BARS_WIDTH = 60
_GPU_WIDTH = 24
_NUMBERS_WIDTH = 26
_SHADES = 256


@dataclass(frozen=True)
class Heat:
    layers: list[int]
    use: NDArray[np.float64]  # [layer][expert]: the share of tokens that chose it
    tokens: str  # which tokens, such as "recent tokens"
    cached: NDArray[np.bool_] | None = None
    gpus: list[int | None] = field(default_factory=list)  # by layer
    hit_rates: dict[int, float] = field(default_factory=dict)  # by layer's number

    @property
    def on_gpus(self) -> bool:
        return any(gpu is not None for gpu in self.gpus)


class HeatMap(Painted):
    def __init__(self) -> None:
        super().__init__("Use of each expert")
        self.heat: Heat | None = None
        self.cells = QRectF()
        self._by_use = True
        self._order = np.zeros((0, 0), np.intp)  # [layer][place]: the expert that is drawn there
        self.setMinimumSize(240, 150)

    def show_heat(self, heat: Heat, by_use: bool) -> None:
        self.heat = heat
        self._by_use = by_use
        keys = -heat.use if by_use else np.zeros_like(heat.use)
        self._order = np.argsort(keys, axis=1, kind="stable")
        self.setAccessibleDescription(" ".join(_shares(heat)))
        self.update()

    def tip_at(self, place: QPointF) -> str:
        heat = self.heat
        if not heat or not self.cells.contains(place):
            return super().tip_at(place)
        rows, columns = heat.use.shape
        index = min(rows - 1, int((place.y() - self.cells.top()) / self.cells.height() * rows))
        column = min(columns - 1, int((place.x() - self.cells.left()) / self.cells.width() * columns))
        expert = self._order[index, column]
        lines = [
            f"Layer {heat.layers[index]}, expert {expert}",
            f"Chosen by {heat.use[index, expert]:.1%} of {heat.tokens}",
        ]
        if heat.cached is not None and heat.cached[index, expert]:
            lines.append(f"Cached on GPU {heat.gpus[index]}" if heat.on_gpus else "A cache would hold it")
        return "\n".join(lines)

    def draw(self, canvas: Canvas) -> None:
        heat = self.heat
        if not heat:
            return
        left = _NUMBERS_WIDTH + 16 + (_GPU_WIDTH if heat.on_gpus else 0)
        right = _BARS_WIDTH + 14 if heat.hit_rates else 1
        self.cells = QRectF(self.rect()).adjusted(left, LINE_HEIGHT + 6, -right, -2 * LINE_HEIGHT - 16)
        brightest = max(float(np.quantile(heat.use, _BRIGHTEST_QUANTILE)), 1e-3)
        self._draw_cells(canvas, heat, brightest)
        if heat.cached is not None:
            self._draw_outline(canvas, np.take_along_axis(heat.cached, self._order, axis=1))
        self._draw_layers(canvas, heat)
        self._draw_captions(canvas, heat)
        self._draw_key(canvas, heat, brightest)
        if heat.hit_rates:
            self._draw_hit_rates(canvas, heat)

    def _x(self, column: float) -> float:
        return round(self.cells.left() + column * self.cells.width() / self._order.shape[1])

    def _y(self, row: float) -> float:
        return round(self.cells.top() + row * self.cells.height() / self._order.shape[0])

    def _draw_cells(self, canvas: Canvas, heat: Heat, brightest: float) -> None:
        rows, columns = heat.use.shape
        levels = np.take_along_axis(heat.use, self._order, axis=1) / brightest
        shades = np.array([_shade(index / (_SHADES - 1)).rgb() for index in range(_SHADES)], np.uint32)
        pixels = np.ascontiguousarray(shades[(levels.clip(0, 1) * (_SHADES - 1)).astype(np.intp)])
        painter = canvas.painter
        painter.drawImage(self.cells, QImage(pixels.data, columns, rows, QImage.Format.Format_RGB32))
        area = self.cells
        grid = []
        if area.width() / columns >= _LEAST_GRIDDED_PIXELS:
            grid += [QLineF(x, area.top(), x, area.bottom()) for x in (self._x(at) + 0.5 for at in range(1, columns))]
        if area.height() / rows >= _LEAST_GRIDDED_PIXELS:
            grid += [QLineF(area.left(), y, area.right(), y) for y in (self._y(at) + 0.5 for at in range(1, rows))]
        painter.setPen(QPen(faded(theme.colours.card, 0.7), 1))
        painter.drawLines(grid)

    def _draw_outline(self, canvas: Canvas, cached: NDArray[np.bool_]) -> None:
        """Only the edges between a cached cell and another are drawn, so that a run of them reads as one area."""
        rows, columns = cached.shape
        xs = [self._x(column) + 0.5 for column in range(columns + 1)]
        ys = [self._y(row) + 0.5 for row in range(rows + 1)]
        padded = np.pad(cached, 1)
        upright = np.argwhere(padded[1:-1, 1:] != padded[1:-1, :-1]).tolist()
        level = np.argwhere(padded[1:, 1:-1] != padded[:-1, 1:-1]).tolist()
        lines = [QLineF(xs[column], ys[row], xs[column], ys[row + 1]) for row, column in upright]
        lines += [QLineF(xs[column], ys[row], xs[column + 1], ys[row]) for row, column in level]
        canvas.painter.save()
        canvas.painter.setRenderHint(canvas.painter.RenderHint.Antialiasing, False)
        canvas.painter.setPen(QPen(theme.colour("text"), 1))
        canvas.painter.drawLines(lines)
        canvas.painter.restore()

    def _draw_layers(self, canvas: Canvas, heat: Heat) -> None:
        rows = len(heat.layers)
        step = 1 + int(rows * 2.5 * LINE_HEIGHT / max(1.0, self.cells.height()))
        for index in range(0, rows, step):
            top = self._y(index + 0.5) - LINE_HEIGHT / 2
            place = QRectF(self.cells.left() - _NUMBERS_WIDTH - 8, top, _NUMBERS_WIDTH, LINE_HEIGHT)
            canvas.text(place, str(heat.layers[index]), theme.colours.muted, side="right")
        first = 0
        for gpu, layers in groupby(heat.gpus):
            end = first + len(list(layers))
            if gpu is not None:
                self._draw_gpu(canvas, gpu, self._y(first) + 2, self._y(end) - 2)
            first = end

    def _draw_gpu(self, canvas: Canvas, gpu: int, top: float, bottom: float) -> None:
        canvas.bar(QRectF(_GPU_WIDTH - 2, top, 2, bottom - top), theme.colours.accent, radius=1)
        canvas.painter.save()
        canvas.painter.translate(0, bottom)
        canvas.painter.rotate(-90)
        canvas.text(QRectF(0, 0, bottom - top, LINE_HEIGHT), f"GPU {gpu}", theme.colours.soft, "small_strong", "centre")
        canvas.painter.restore()

    def _draw_captions(self, canvas: Canvas, heat: Heat) -> None:
        area = self.cells
        muted = theme.colours.muted
        above = QRectF(area.left(), 0, area.width(), LINE_HEIGHT)
        canvas.text(QRectF(0, 0, area.left() - 8, LINE_HEIGHT), "Layer", muted, side="right")
        inside, outside = _shares(heat)
        canvas.text(above, inside, theme.colours.text, "small_strong")
        if text_width(inside, "small_strong") + text_width(outside) + 16 < area.width():
            canvas.text(above, outside, muted, side="right")
        below = QRectF(area.left(), area.bottom() + 5, area.width(), LINE_HEIGHT)
        canvas.text(below, "Most used" if self._by_use else "0", muted)
        canvas.text(below, "Least used" if self._by_use else str(heat.use.shape[1] - 1), muted, side="right")
        middle = "Each layer's experts, ranked" if self._by_use else "Expert's number"
        if text_width(middle) + 2 * text_width("Least used") + 32 < area.width():
            canvas.text(below, middle, muted, side="centre")

    def _draw_key(self, canvas: Canvas, heat: Heat, brightest: float) -> None:
        top = self.height() - LINE_HEIGHT
        left = 0.0

        def write(text: str, colour: str) -> None:
            nonlocal left
            canvas.text(QRectF(left, top, self.width() - left, LINE_HEIGHT), text, colour)
            left += text_width(text) + 8

        write(f"Share of {heat.tokens}", theme.colours.soft)
        write("0", theme.colours.muted)
        ramp = QRectF(left, top + 4, 96, 8)
        gradient = QLinearGradient(ramp.topLeft(), ramp.topRight())
        for stop in np.linspace(0, 1, 9).tolist():
            gradient.setColorAt(stop, _shade(stop))
        canvas.painter.fillRect(ramp, gradient)
        left = ramp.right() + 8
        write(f"{brightest:.0%}", theme.colours.muted)
        if heat.cached is not None:
            canvas.painter.setPen(QPen(theme.colour("text"), 1))
            canvas.painter.setBrush(Qt.BrushStyle.NoBrush)
            canvas.painter.drawRect(QRectF(round(left) + 14.5, top + 3.5, 9, 9))
            left += 31
            write("Cached in VRAM" if heat.on_gpus else "≈ Would be cached", theme.colours.soft)

    def _draw_hit_rates(self, canvas: Canvas, heat: Heat) -> None:
        left = self.width() - _BARS_WIDTH
        muted = theme.colours.muted
        canvas.text(QRectF(left, 0, _BARS_WIDTH, LINE_HEIGHT), "Hit rate" if heat.on_gpus else "≈ Hit rate", muted)
        scale = QRectF(left, self.cells.bottom() + 5, _BARS_WIDTH, LINE_HEIGHT)
        canvas.text(scale, "0", muted)
        canvas.text(scale, "100%", muted, side="right")
        for index, layer in enumerate(heat.layers):
            height = self._y(index + 1) - self._y(index)
            track = QRectF(left, self._y(index), _BARS_WIDTH, height - 1 if height > 2 else height)
            canvas.bar(track, theme.colours.track, radius=0)
            if layer in heat.hit_rates:
                rate = heat.hit_rates[layer]
                canvas.bar(
                    track.adjusted(0, 0, (rate - 1) * _BARS_WIDTH, 0), faded(theme.colours.accent, 0.7), radius=0
                )
                canvas.tip(track, f"Layer {layer}: {rate:.0%} hits")


def _shade(level: float) -> QColor:
    """From the card's colour, through the accent, toward the text's."""
    colours = theme.colours
    if level <= 0.8:
        return mixed(colours.raised, colours.accent, level / 0.8)
    return mixed(colours.accent, colours.text, 3 * (level - 0.8))


def _shares(heat: Heat) -> tuple[str, str]:
    """What the cached experts take of all uses, and what the rest do."""
    total = heat.use.sum() or 1.0
    if heat.cached is None:
        busiest = np.sort(heat.use, axis=None)[-max(1, heat.use.size // 4) :]
        return f"The busiest quarter take {busiest.sum() / total:.0%} of uses", ""
    count = int(heat.cached.sum())
    share = heat.use[heat.cached].sum() / total
    place = "In VRAM:" if heat.on_gpus else "A cache would hold"
    verb = "take" if heat.on_gpus else "with"
    return (
        f"{place} {count:,} experts {verb} {share:.0%} of uses",
        f"In RAM: {heat.use.size - count:,} take {1 - share:.0%}",
    )
