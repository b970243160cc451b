"""The map as a widget. Each part has an unseen button over it, which gives it focus, keys and a name for readers."""

from collections import Counter
from math import ceil

from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QResizeEvent
from PySide6.QtWidgets import QAbstractButton, QButtonGroup, QWidget

from rigtune.engine.telemetry.overview.advice import Advice
from rigtune.engine.telemetry.overview.details import details_of
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.widgets.charts.canvas import Canvas, Painted
from rigtune.widgets.machine.drawing import draw_number
from rigtune.widgets.machine.map.layout import Arrangement, arrange, shape_of
from rigtune.widgets.machine.map.part import Part
from rigtune.widgets.theme import theme

_RING_GAP = 3  # between a part and the ring that marks it


class Handle(QAbstractButton):
    def __init__(self, parent: QWidget, place: str) -> None:
        super().__init__(parent)
        self.place = place
        self.setCheckable(True)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (self.isChecked() or self.hasFocus() or self.underMouse()):
            return
        pen = QPen(QColor(theme.colours.muted), 1)
        if self.isChecked() or self.hasFocus():
            pen = QPen(QColor(theme.colours.text if self.isChecked() else theme.colours.accent), 1.5)
        radius = self.height() / 2 if self.place.partition(" ")[0] == "socket" else 6
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(pen)
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(1, 1, -1, -1), radius, radius)


class MachineMap(Painted):
    selected = Signal(str)  # a place, or nothing

    def __init__(self) -> None:
        super().__init__("Map of the machine")
        self.arrangement = Arrangement([], 1.0, 0.0)
        self.handles: list[Handle] = []
        self._group = QButtonGroup(self)  # in which the arrow keys move to the nearest button
        self._group.buttonToggled.connect(self._announce)
        self._scene: Scene | None = None
        self._shape: object = None
        self._advice: list[Advice] = []
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)  # which spares painting all that lies behind it

    @property
    def selection(self) -> str:
        return next((handle.place for handle in self.handles if handle.isChecked()), "")

    def show_scene(self, scene: Scene, advice: list[Advice]) -> None:
        self._scene = scene
        self._advice = advice
        if (shape := shape_of(scene)) != self._shape:
            self._shape = shape
            self._arrange()
        self.update()

    def select(self, place: str) -> None:
        """With no place, or one that is not on the map, nothing is selected."""
        handle = next((handle for handle in self.handles if handle.place == place), None)
        if handle:
            handle.setChecked(True)
            return
        self._group.setExclusive(False)
        for each in self.handles:
            each.setChecked(False)
        self._group.setExclusive(True)
        self.selected.emit("")

    def part_of(self, advice: Advice) -> Part:
        """The system stands in for a part that is not drawn."""
        parts = {part.place: part for part in self.arrangement.parts if part.place}
        return parts.get(advice.place, parts["system"])

    def draw(self, canvas: Canvas) -> None:
        canvas.painter.fillRect(self.rect(), QColor(theme.colours.card))
        if not self._scene:
            canvas.text(QRectF(self.rect()), "Reading the machine…", theme.colours.muted, "body", "centre")
            return
        canvas.painter.scale(self.arrangement.scale, self.arrangement.scale)
        for part in self.arrangement.parts:
            part.draw(canvas, self._scene)
        worn: Counter[str] = Counter()
        for number, advice in enumerate(self._advice, 1):
            part = self.part_of(advice)
            draw_number(canvas, part.badge_at(worn[part.place]), number, advice.severity)
            worn[part.place] += 1

    def tip_at(self, place: QPointF) -> str:
        point = place / self.arrangement.scale
        for part in self.arrangement.parts:
            if self._scene and part.place and part.area.contains(point):
                details = details_of(self._scene, part.place)
                return part.tip_at(point, self._scene) or "\n".join([details.title, *details.facts[:3]])
        return ""

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _arrange(self) -> None:
        if not self._scene:
            return
        self.arrangement = arrange(self._scene, QSizeF(self.size()))
        parts = [part for part in self.arrangement.parts if part.place]
        if [part.place for part in parts] != [handle.place for handle in self.handles]:
            self._replace_handles(self._scene, parts)
        scale = self.arrangement.scale
        for part, handle in zip(parts, self.handles, strict=True):
            area = QRectF(part.area.topLeft() * scale, part.area.size() * scale)
            handle.setGeometry(area.adjusted(-_RING_GAP, -_RING_GAP, _RING_GAP, _RING_GAP).toRect())
        self.setMinimumHeight(ceil(self.arrangement.least_height))

    def _replace_handles(self, scene: Scene, parts: list[Part]) -> None:
        selection = self.selection
        for handle in self.handles:
            self._group.removeButton(handle)
            handle.hide()
            handle.deleteLater()
        self.handles = [Handle(self, part.place) for part in parts]
        previous: QWidget = self
        for handle in self.handles:
            handle.setAccessibleName(details_of(scene, handle.place).title)
            self._group.addButton(handle)
            handle.show()
            self.setTabOrder(previous, handle)
            previous = handle
        if selection:
            self.select(selection)

    def _announce(self, handle: Handle, is_checked: bool) -> None:
        if is_checked:
            self.selected.emit(handle.place)
