"""What the charts have in common: the theme's colours, no zooming, and runs drawn with their range."""

import statistics

import numpy as np
import pyqtgraph as pg
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QSizePolicy


class Chart(pg.GraphicsLayoutWidget):
    def __init__(self, height_pixels: int) -> None:
        pg.setConfigOptions(antialias=True, background=None, foreground=QGuiApplication.palette().text().color())
        super().__init__()
        self.setMinimumHeight(height_pixels)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)

    def add_plot(self, row: int, column: int, title: str | None) -> pg.PlotItem:
        plot = self.addPlot(row, column, title=title, enableMenu=False)
        plot.titleLabel.setMinimumWidth(0)
        plot.setMouseEnabled(False, False)
        plot.hideButtons()
        return plot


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
