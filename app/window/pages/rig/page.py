"""The machine's map and findings, or its live readings."""

from PySide6.QtWidgets import QWidget

from rigtune.app.window.page import Context, Page
from rigtune.app.window.pages.rig.live import LivePage
from rigtune.app.window.pages.rig.machine import MachinePage
from rigtune.widgets.parts.buttons import Segmented, button
from rigtune.widgets.parts.layouts import STRETCH, row


class RigPage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.machine = MachinePage(context.host, context.sysroot)
        self.live = LivePage(context.host, lambda: context.state.model.value.arguments())
        self.views = Segmented("View", {"map": "Map", "charts": "Charts"})
        self.views.chosen.connect(self._show_view)
        self.live.examine.connect(self._examine)
        self.body.addLayout(row(self.views, STRETCH, button("Tune", context.tune, "primary")))
        self.body.addWidget(self.machine)
        self.body.addWidget(self.live)
        self._show_view("map")

    def _show_view(self, name: str) -> None:
        views: dict[str, QWidget] = {"map": self.machine, "charts": self.live}
        for each, view in views.items():
            view.setVisible(each == name)

    def _examine(self, arguments: list[str]) -> None:
        self.machine.diagnose(arguments)
        self.views.choose("map")
