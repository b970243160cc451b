"""The expert cache's hit rate in each layer, as a row of bars."""

from PySide6.QtCore import QEvent, QRectF, Qt
from PySide6.QtGui import QColor, QHelpEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolTip, QWidget

from rigtune.engine.base.events import ExpertRates
from rigtune.widgets import colours

_CAPTION_PIXELS, _WIDEST_BAR_PIXELS, _HEIGHT_PIXELS = 140, 28, 20


class LayerStrip(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.rates: dict[int, float] = {}
        self.setFixedHeight(_HEIGHT_PIXELS)
        self.hide()

    def show_rates(self, rates: ExpertRates | None) -> None:
        self.rates = rates.layer_hit_rates if rates else {}
        self.setVisible(bool(rates))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, track = QPainter(self), QColor(colours.DECODE)
        painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, "Hits by layer")
        track.setAlphaF(0.15)
        for bar, _, rate in self._bars():
            painter.fillRect(bar, track)
            painter.fillRect(bar.adjusted(0, (1 - rate) * bar.height(), 0, 0), QColor(colours.DECODE))

    def event(self, event: QEvent) -> bool:
        for bar, layer, rate in self._bars() if isinstance(event, QHelpEvent) else ():
            if isinstance(event, QHelpEvent) and bar.contains(event.pos()):
                QToolTip.showText(event.globalPos(), f"Layer {layer}: {rate:.0%} hits", self)
        return super().event(event)

    def _bars(self) -> list[tuple[QRectF, int, float]]:
        pitch = min(_WIDEST_BAR_PIXELS, (self.width() - _CAPTION_PIXELS) / max(1, len(self.rates)))
        return [
            (QRectF(_CAPTION_PIXELS + place * pitch, 0, pitch - 1, _HEIGHT_PIXELS), layer, rate)
            for place, (layer, rate) in enumerate(self.rates.items())
        ]
