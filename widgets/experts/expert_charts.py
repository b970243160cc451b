"""Hit rate against cache size, beside a heat map of use by layer and expert."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt

from rigtune.engine.expert_cache.hit_curve import Study
from rigtune.widgets import colours
from rigtune.widgets.charts.chart import Chart


class ExpertCharts(Chart):
    def __init__(self) -> None:
        super().__init__(height_pixels=330)
        self.curves = self.add_plot(0, 0, "Hit rate, %, replayed")
        self.curves.setLabel("bottom", "Experts cached, %")
        self.curves.addLegend(offset=(-10, -10))
        self._map = self.add_plot(0, 1, "Tokens that use an expert, %")
        self._map.setLabels(bottom="Expert, most used first", left="Layer")
        self._map.invertY()
        self.image, self._key = (
            pg.ImageItem(axisOrder="row-major"),
            pg.ColorBarItem(colorMap="viridis", interactive=False),
        )
        self._map.addItem(self.image)
        self._key.setImageItem(self.image, insert_in=self._map)

    def show_study(self, study: Study) -> None:
        self.curves.clear()
        sizes = [100 * point.fraction for point in study.curve]
        for name, field, colour in (
            ("Offline optimum", "optimal", colours.CONFIRMATION),
            ("Rigtune", "hit_rate", colours.DECODE),
            ("LRU", "lru", colours.PROMPT),
        ):
            rates, pen = [100 * getattr(point, field) for point in study.curve], pg.mkPen(colour, width=2)
            self.curves.plot(sizes, rates, name=name, pen=pen, symbolBrush=colour, symbolPen=colour, symbolSize=7)
        if study.estimated_break_even is not None:
            pen, level = pg.mkPen(colours.NEUTRAL, style=Qt.PenStyle.DashLine), 100 * study.estimated_break_even
            self.curves.plot([0, max(sizes)], [level, level], name="llama.cpp breaks even, estimated", pen=pen)
        self.curves.setRange(xRange=(0, max(sizes)), yRange=(0, 100))
        use = -100 * np.sort(-np.array(study.use))
        self.image.setImage(use)
        self._key.setLevels((0, use.max()))
        rows = list(enumerate(study.layers))[:: len(study.layers) // 12 + 1]
        self._map.getAxis("left").setTicks([[(row + 0.5, str(layer)) for row, layer in rows]])
        self._map.autoRange(padding=0)
