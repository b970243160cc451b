"""Offers to choose a model."""

from rigtune.app.window.page import Context, Page
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import EmptyState


class ModelsPage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        choose = button("Choose a model…", context.ask_for_model, "primary")
        self.body.addWidget(EmptyState("stack", "Models", "Choose a GGUF file, or drop one on the window.", choose))
