"""The selected model above the hub. Where the window is too low for both, tabs choose between them."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QScrollArea, QSizePolicy, QSpacerItem, QWidget

from rigtune.widgets.parts.buttons import Segmented
from rigtune.widgets.parts.layouts import column, holder, row
from rigtune.widgets.theme import theme

_HEIGHT_FOR_BOTH = 700
_USUAL_MODEL_HEIGHT = 350  # held, so that the quants do not move as one after another is selected


class SidePanel(QScrollArea):
    def __init__(self, model: QWidget, hub: QWidget) -> None:
        super().__init__(widgetResizable=True)
        self._hub = hub
        self._has_model = False
        strut = QSpacerItem(0, _USUAL_MODEL_HEIGHT, QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Minimum)
        beside_strut = row(model, spacing=0)
        beside_strut.addItem(strut)
        self._model = holder(beside_strut)
        self.tabs = Segmented("Side panel", {"model": "Selected model", "hub": "Get models"})
        self._content = column(self.tabs, self._model, (hub, 1), spacing=theme.space.gap)
        self.setWidget(holder(self._content))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.tabs.chosen.connect(self._arrange)
        self._arrange()

    def set_has_model(self, has_model: bool) -> None:
        self._has_model = has_model
        self._arrange()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._arrange()

    def _arrange(self) -> None:
        has_tabs = self._has_model and self.height() < _HEIGHT_FOR_BOTH
        self.tabs.setVisible(has_tabs)
        self._model.setVisible(self._has_model and (not has_tabs or self.tabs.current == "model"))
        self._hub.setVisible(not has_tabs or self.tabs.current == "hub")
        self._content.setSpacing(theme.space.tight if has_tabs else theme.space.gap)
        self._content.setStretchFactor(self._model, 1 if has_tabs else 0)
