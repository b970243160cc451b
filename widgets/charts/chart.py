"""What the charts have in common: the theme's colours, no zooming, and runs drawn with their range."""

import statistics

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QSizePolicy

from rigtune.widgets.theme import theme


class Chart(pg.GraphicsLayoutWidget):
    def __init__(self, height_pixels: int) -> None:
        pg.setConfigOptions(antialias=True, background=None, foreground=theme.colours.muted)
        super().__init__()
        self._styled_plots: list[pg.PlotItem] = []
        theme.changed.connect(self._restyle)
        self.setMinimumHeight(height_pixels)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)

    def add_plot(self, row: int, column: int, title: str | None) -> pg.PlotItem:
        plot = self.addPlot(row, column, title=title, enableMenu=False)
        plot.titleLabel.setMinimumWidth(0)
        plot.setMouseEnabled(False, False)
        plot.hideButtons()
        self._styled_plots.append(plot)
        _style_axes(plot)
        return plot

    def _restyle(self) -> None:
        pg.setConfigOptions(foreground=theme.colours.muted)
        for plot in self._styled_plots:
            _style_axes(plot)


def _style_axes(plot: pg.PlotItem) -> None:
    for side in ("left", "bottom", "right"):
        axis = plot.getAxis(side)
        axis.setPen(theme.colours.outline)
        axis.setTextPen(theme.colours.muted)
        axis.setTickFont(theme.font("small", tabular=True))
    if plot.titleLabel.isVisible():
        plot.setTitle(plot.titleLabel.text, color=theme.colours.soft)


def draw_runs(plot: pg.PlotItem, runs_at: dict[int, list[float]], colour: str, **style: object) -> None:
    """Mark each median, with a bar from the slowest run to the fastest."""
    if not runs_at:
        return
    places = np.array(list(runs_at), float)
    middle, low, high = (np.array(list(map(pick, runs_at.values()))) for pick in (statistics.median, min, max))
    plot.addItem(pg.ErrorBarItem(x=places, y=middle, top=high - middle, bottom=middle - low, pen=colour))
    plot.plot(places, middle, **{"pen": None, "symbolBrush": colour, "symbolPen": colour, "symbolSize": 8} | style)


def whole_number_ticks(plot: pg.PlotItem, numbers: list[int], most: int = 16) -> None:
    plot.getAxis("bottom").setTicks([[(n, str(n)) for n in numbers[:: len(numbers) // most + 1]]])
