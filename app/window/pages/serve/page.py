"""Starts a tuned server, and studies the model's experts."""

from rigtune.app.window.page import Context, Page
from rigtune.app.window.pages.serve.experts import ExpertsPage
from rigtune.app.window.pages.serve.serve_bar import ServeBar
from rigtune.engine.tuning.store.profile import Profile


class ServePage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.bar = ServeBar(context.host)
        self.experts = ExpertsPage(context.host, lambda: context.state.model.value.arguments())
        self.body.addWidget(self.bar)
        self.body.addWidget(self.experts, 1)

    def serve(self, profile: Profile | None) -> None:
        if profile:
            self.bar.offer(profile)
            self.bar.button.click()
