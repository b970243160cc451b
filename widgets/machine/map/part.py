"""Something on the map."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF

from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.widgets.charts.canvas import Canvas
from rigtune.widgets.machine.drawing import BADGE_SIZE

BADGE_PITCH = BADGE_SIZE + 2


@dataclass
class Part:
    area: QRectF
    place: str  # as a scene names it. A part without one cannot be selected

    def badge_at(self, earlier: int) -> QPointF:
        """Where a finding's number goes, after this many others."""
        return self.area.topLeft() + QPointF(-1, 36 + earlier * BADGE_PITCH)

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        raise NotImplementedError

    def tip_at(self, point: QPointF, scene: Scene) -> str:
        """For a piece of it that has more to say than the whole."""
        return ""
