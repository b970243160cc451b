"""The selected part's facts and history, in the place of the findings."""

from PySide6.QtWidgets import QWidget

from rigtune.engine.telemetry.overview.details import details_of
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.widgets.machine.charts import ChartStack
from rigtune.widgets.machine.findings import scrolling
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import STRETCH, column, row
from rigtune.widgets.parts.text import ElidedLabel, paragraph
from rigtune.widgets.theme import theme


class PartPanel(Card):
    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("The selected part")
        self.title = ElidedLabel(style="heading")
        self.close_button = button("", None, "flat", icon="x", tip="Back to the findings (Esc)")
        self.close_button.setAccessibleName("Back to the findings")
        self.facts = paragraph(style="small")
        self.stack = ChartStack(least_height=104)
        self.matrix_button = button("Node-to-node bandwidth…", icon="grid-four")
        content = QWidget()
        content.setLayout(
            column(self.stack, self.facts, row(self.matrix_button, STRETCH), STRETCH, spacing=theme.space.gap)
        )
        self.body.setContentsMargins(theme.space.padding, 10, theme.space.near, theme.space.near)
        self.body.addLayout(row((self.title, 1), self.close_button))
        self.body.addWidget(scrolling(content), 1)

    def show_part(self, scene: Scene, place: str, seconds: float) -> None:
        details = details_of(scene, place)
        self.title.setText(details.title)
        self.facts.setText("\n\n".join(details.facts) if place == "system" else "\n".join(details.facts))
        self.stack.show_subjects(scene, details.subjects, seconds)
        self.stack.setVisible(bool(details.subjects))
        self.matrix_button.setVisible(details.has_matrix)
