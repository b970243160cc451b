"""A strip of cores for each node, shaded by load."""

from PySide6.QtCore import QEvent, QRectF, Qt
from PySide6.QtGui import QColor, QHelpEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolTip, QWidget

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.units import ceil_div
from rigtune.engine.machine.cores import grouped
from rigtune.engine.telemetry.readings import CoreReading
from rigtune.widgets import colours

_ROW_PIXELS, _CAPTION_PIXELS, _WIDEST_CELL_PIXELS = 18, 140, 28


class HeatStrips(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._strips: list[list[CoreReading]] = []
        self._node_ids: list[int] = []
        self._cells: list[tuple[QRectF, CoreReading]] = []

    def show_cores(self, cores: list[CoreReading], node_ids: list[int]) -> None:
        self._strips, self._node_ids = grouped(cores, lambda core: core.node), node_ids
        self._columns = 1 if len(self._strips) == 1 else 2 if len(self._strips) <= 4 else 4
        self.setFixedHeight(ceil_div(len(self._strips), self._columns) * _ROW_PIXELS)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, self._cells = QPainter(self), []
        for index, cores in enumerate(self._strips):
            width, node = self.width() / self._columns, cores[0].node
            left, top = index % self._columns * width, index // self._columns * _ROW_PIXELS
            loads = [core.load for core in cores if core.load is not None]
            caption = f"Node {node} cores " + (f"{sum(loads) / len(loads):.0%}" if loads else "?")
            painter.drawText(QRectF(left, top, _CAPTION_PIXELS, _ROW_PIXELS), Qt.AlignmentFlag.AlignVCenter, caption)
            pitch = min(_WIDEST_CELL_PIXELS, (width - _CAPTION_PIXELS - 12) / len(cores))
            colour = QColor(colours.nth(self._node_ids.index(node)) if node in self._node_ids else colours.NEUTRAL)
            for place, core in enumerate(cores):
                cell = QRectF(left + _CAPTION_PIXELS + place * pitch, top + 2, pitch - 1, _ROW_PIXELS - 4)
                self._cells.append((cell, core))
                if core.load is not None:
                    colour.setAlphaF(0.12 + 0.88 * core.load)
                    painter.fillRect(cell, colour)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            for core in (core for cell, core in self._cells if cell.contains(event.pos())):
                load = "load unavailable" if core.load is None else f"{core.load:.0%} load"
                clock = f"{core.hz / 1e9:.2f} GHz" if core.hz else "clock unavailable"
                QToolTip.showText(event.globalPos(), f"CPU {format_ids(core.cpus)}: {load}, {clock}", self)
        return super().event(event)
