"""The card with the machine's three views, and the controls that they share."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QComboBox, QStackedWidget

from rigtune.app.state.rig import Source
from rigtune.app.window.page import Context
from rigtune.app.window.pages.rig.process_picker import ProcessPicker
from rigtune.engine.telemetry.overview.advice import Advice
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.widgets.machine.charts import ChartsView
from rigtune.widgets.machine.figure_table import FigureTable
from rigtune.widgets.machine.findings import scrolling
from rigtune.widgets.machine.map.view import MachineMap
from rigtune.widgets.parts.buttons import Segmented, button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.theme import theme

RANGES = {"2 min": 120, "12 min": 720, "1 hour": 3600, "6 hours": 6 * 3600, "24 hours": 24 * 3600}
_HINTED_WIDTH = 900
_HINTS = {
    "map": "Pipes fill with traffic. Select any part for its history.",
    "charts": "Point at a chart to read every value at that moment.",
    "table": "Every figure, with its range so far.",
}


class MachineCard(Card):
    changed = Signal()  # what it is to show

    def __init__(self, context: Context) -> None:
        self.picker = ProcessPicker(context.host)
        self.range = QComboBox()
        self.views = Segmented("View", {name: name.capitalize() for name in _HINTS})
        self.more_button = button("", None, "flat", icon="dots-three-bold", tip="Measure, record, export and more")
        super().__init__("Machine", _HINTS["map"], self.picker, self.range, self.views, self.more_button)
        self.map = MachineMap()
        self.charts = ChartsView()
        self.table = FigureTable()
        self._preferences = context.preferences
        self._stack = QStackedWidget()
        for view in (scrolling(self.map), scrolling(self.charts), self.table):
            self._stack.addWidget(view)
        self.body.setContentsMargins(theme.space.padding, theme.space.near, theme.space.padding, theme.space.near)
        self.body.addWidget(self._stack, 1)
        self.more_button.setAccessibleName("More")
        self.range.setAccessibleName("Time range")
        self.range.setToolTip("How far back the charts go")
        self.range.hide()
        self.range.setProperty("compact", True)
        self.range.addItems(list(RANGES))
        self.range.setCurrentText(context.preferences.text("rig/range"))
        self.range.currentTextChanged.connect(self._apply_choices)
        self.views.chosen.connect(self._apply_choices)
        self.views.choose(context.preferences.text("rig/view"))

    @property
    def seconds(self) -> int:
        return RANGES[self.range.currentText()]

    def show_scene(self, source: Source, scene: Scene, advice: list[Advice]) -> None:
        """The map is always told, since its selection outlives a change of view."""
        self.map.show_scene(scene, advice)
        self.picker.setVisible(scene.origin == "live")
        self.range.setVisible(
            scene.origin != "capture" and (self.views.current == "charts" or bool(self.map.selection))
        )
        if self.views.current == "charts":
            self.charts.show_scene(scene, self.seconds)
        elif self.views.current == "table":
            self.table.show_figures(source.figures(), source.tallies)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._show_hint()

    def _apply_choices(self) -> None:
        self._preferences.remember("rig/view", self.views.current)
        self._preferences.remember("rig/range", self.range.currentText())
        self._stack.setCurrentIndex(list(_HINTS).index(self.views.current))
        self._show_hint()
        self.changed.emit()

    def _show_hint(self) -> None:
        self.subtitle.setText(_HINTS[self.views.current] if self.width() >= _HINTED_WIDTH else "")
