"""What opens from the Rig page: the node-to-node matrix, the doctor's checks, and the self-test's report."""

from collections.abc import Sequence

from PySide6.QtGui import QAction, QGuiApplication
from PySide6.QtWidgets import QDialog, QPushButton, QWidget

from rigtune.app.cli.results.machine import CheckResult
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.widgets.machine.bandwidth_view import BandwidthView
from rigtune.widgets.machine.checks import CheckList, Outcome, outcomes_of
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import STRETCH, column, row
from rigtune.widgets.theme import theme


class Sheet(QDialog):
    """The window stays usable beside it."""

    def __init__(self, parent: QWidget, title: str, content: QWidget, actions: Sequence[QAction]) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.resize(720, 540)
        footer = row(*map(_button_for, actions), STRETCH, button("Close", self.reject))
        self.setLayout(column((content, 1), footer, spacing=theme.space.gap, margin=theme.space.padding))

    def bring_up(self) -> None:
        self.show()
        self.raise_()

    def show_scene(self, scene: Scene) -> None:
        """For those that follow the page."""


class BandwidthSheet(Sheet):
    def __init__(self, parent: QWidget, actions: Sequence[QAction]) -> None:
        self.view = BandwidthView()
        super().__init__(parent, "Memory bandwidth and latency", self.view, actions)

    def show_scene(self, scene: Scene) -> None:
        self.view.show_scene(scene)


class ChecksSheet(Sheet):
    def __init__(self, parent: QWidget, actions: Sequence[QAction]) -> None:
        self.view = CheckList()
        super().__init__(parent, "Checks", self.view, actions)

    def show_scene(self, scene: Scene) -> None:
        if scene.diagnosis:
            self.view.show_outcomes(scene.diagnosis.describe(), outcomes_of(scene.diagnosis))


class SelfTestSheet(Sheet):
    def __init__(self, parent: QWidget, actions: Sequence[QAction]) -> None:
        self.view = CheckList()
        self.copy_action = QAction("Copy the report", parent)
        super().__init__(parent, "Self-test", self.view, [*actions, self.copy_action])
        self.copy_action.triggered.connect(self._copy)

    def show_result(self, result: CheckResult) -> None:
        outcomes = [Outcome(check.status, check.title, check.evidence) for check in result.checks]
        self.view.show_outcomes(result.summary, outcomes, f"For a bug report, attach {result.report}.")
        self.bring_up()

    def _copy(self) -> None:
        lines = [f"{status}: {title}: {evidence}" for status, title, evidence in self.view.outcomes]
        QGuiApplication.clipboard().setText("\n".join([self.view.summary.text(), *lines]))


def _button_for(action: QAction) -> QPushButton:
    widget = button(action.text(), action.trigger)
    widget.setEnabled(action.isEnabled())
    action.enabledChanged.connect(widget.setEnabled)
    return widget
