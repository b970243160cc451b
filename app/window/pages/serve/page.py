"""Starts a tuned server, and shows a chat with it beside what that does to the machine."""

from msgspec.structs import replace
from PySide6.QtCore import QTimer
from PySide6.QtGui import QResizeEvent, QShowEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from rigtune.app.state.server import Phase
from rigtune.app.state.shared import ChosenModel
from rigtune.app.window.page import Context, Page
from rigtune.app.window.pages.serve.activity import RequestsCard, TrendCard, counts_of
from rigtune.app.window.pages.serve.chat import ChatCard
from rigtune.app.window.pages.serve.connect import ConnectCard
from rigtune.app.window.pages.serve.experts import ExpertsCard
from rigtune.app.window.pages.serve.server import Server
from rigtune.app.window.pages.serve.status import DEFAULT_PORT, StatusCard
from rigtune.engine.serving.clients.settings import Endpoint
from rigtune.engine.tuning.store.profile import Profile, profile_text
from rigtune.widgets.chat.text_blocks import CodeBlock
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import Segmented
from rigtune.widgets.parts.layouts import column, holder, row
from rigtune.widgets.theme import theme

_PORT_KEY = "serve/port"
_LEAST_ROOMY_SIZE = (1280, 660)  # below it, the cards beside the chat take turns
_LOWER_SHARE = 0.235  # of the height, for the lower row of cards
_LEAST_LOWER_HEIGHT = 160
_CLOCK_MS = 5000  # moves the uptime and the chart on while nothing is reported
_LAST_LINES = 6


class ServePage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._profile: Profile | None = None  # given by another page, for the chosen model
        self._was_studied = False
        self.server = Server(context.host, self)
        self.bar = StatusCard(context.host.name, self.start, self.server.stop)
        self.problem = Banner()
        self.last_lines = CodeBlock("Last lines", coloured=False)
        self.chat = ChatCard(context.host, self.server)
        self.connection = ConnectCard(context.host.name, context.preferences)
        self.experts = ExpertsCard(context.host, lambda: context.state.model.value.arguments())
        self.trend = TrendCard()
        self.requests = RequestsCard()
        self.panels = Segmented("Panel", {"requests": "Requests", "experts": "Experts", "connect": "Connect"})
        self._arrangement: tuple[bool, bool] | None = None
        self._low_cards: list[QWidget] = []
        self._clock = QTimer(self, interval=_CLOCK_MS)
        self._lay_out()
        self._add_actions()
        port = context.preferences.text(_PORT_KEY)
        self.bar.port.setValue(int(port) if port.isdecimal() and len(port) <= 5 else DEFAULT_PORT)
        self._connect()

    def serve(self, profile: Profile | None) -> None:
        """Start this profile's server, or else the chosen model's."""
        self._profile = profile
        if profile:
            path = _model_name(profile)
            if path != self.context.state.model.value.name:
                self.context.choose_model(path)
            self.bar.engine.choose(profile.backend)
        self.start()

    def start(self) -> None:
        self.problem.hide()
        port = self.bar.port.value()
        self.context.preferences.remember(_PORT_KEY, str(port))
        profile = self._offered_profile()
        if profile:
            text = profile_text(replace(profile, measurements=None))  # a long run's trials would take a while to write
            self.server.start([f"--port={port}", "--profile=-"], text)
        else:
            model = self.context.state.model.value
            self.server.start([f"--port={port}", f"--backend={self.bar.engine.current}", *model.arguments()])

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _lay_out(self) -> None:
        gap = theme.space.gap
        self._left = column((self.chat, 1), spacing=gap)
        self._lower = row(spacing=gap)
        self._right = column(self.panels, (self.experts, 1), self._lower, spacing=gap)
        sides = [holder(self._left), holder(self._right)]
        cards = holder(row((sides[0], 42), (sides[1], 58), spacing=gap))
        for widget in (*sides, cards):  # the window's size decides the arrangement, and not the reverse
            widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.body.addWidget(self.bar)
        self.body.addWidget(self.problem)
        self.body.addWidget(self.last_lines)
        self.body.addWidget(cards, 1)
        self.last_lines.hide()

    def _add_actions(self) -> None:
        self._start_action = self.add_action("&Start the server", self.start)
        self._stop_action = self.add_action("S&top the server", self.server.stop)
        self._copy_action = self.add_action("&Copy the address", self.bar.copy_button.click, "Ctrl+Shift+C")
        self.add_action("&New chat", self.chat.clear, "Ctrl+N")
        self.add_action("Stop the &answer", self.chat.stop, "Esc")
        self.add_action("&Record routing", self.experts.record_button.click)
        self.add_action("&Open a routing trace…", self.experts.open_button.click)

    def _connect(self) -> None:
        self.server.changed.connect(self._refresh)
        self.server.warned.connect(self.problem.show_warning)
        self.server.failed.connect(self._show_failure)
        self.problem.dismissed.connect(self.last_lines.hide)
        self.chat.server_wanted.connect(self.start)
        self.experts.study_started.connect(self._show_experts)
        self.panels.chosen.connect(self._refresh)
        self.bar.engine.chosen.connect(self._refresh)
        self.bar.port.valueChanged.connect(self._refresh)
        self._clock.timeout.connect(self._refresh)
        self.context.state.model.subscribe(self._follow_model)

    def _offered_profile(self) -> Profile | None:
        """One that another page gave holds until the model or the engine is changed."""
        profile = self._profile
        if not profile or profile.backend != self.bar.engine.current:
            return None
        return profile if _model_name(profile) == self.context.state.model.value.name else None

    def _follow_model(self, model: ChosenModel) -> None:
        if model.description and not model.description.embedded_support:
            self.bar.engine.choose("llama.cpp")
        self._refresh()

    def _show_failure(self, message: str, details: str) -> None:
        self.problem.show_error(message, details)
        log = details.partition(f"\n{message}\n")[2]
        lines = [line for line in log.splitlines() if line.strip()][-_LAST_LINES:]
        self.last_lines.show_text("\n".join(lines))
        self.last_lines.setVisible(bool(lines))

    def _show_experts(self) -> None:
        self._was_studied = True
        self.panels.choose("experts")
        self._refresh()

    def _refresh(self) -> None:
        state = self.server.state
        self._start_action.setEnabled(not state.is_up)
        self._stop_action.setEnabled(state.is_up)
        self._copy_action.setEnabled(state.phase is Phase.SERVING)
        self.status.set(counts_of(state))
        if not self.isVisible():
            self._clock.stop()
            return
        self._clock.start()
        model = self.context.state.model.value
        name = model.description.name if model.description else ""
        serving = state.serving if state.is_up else None
        if serving:
            name = serving.model
            endpoint = Endpoint(serving.url, name, serving.context, serving.needs_key)
            has_experts = serving.has_experts
        else:
            endpoint = Endpoint(f"http://127.0.0.1:{self.bar.port.value() or DEFAULT_PORT}", name)
            has_experts = not model.description or bool(model.description.experts)
        is_compact = self.width() < _LEAST_ROOMY_SIZE[0] or self.height() < _LEAST_ROOMY_SIZE[1]
        self._arrange(is_compact, has_experts or self._was_studied)
        self.bar.show_state(state, self._offer(name), self.width())
        self.chat.show_model(name)
        self.connection.show_endpoint(endpoint)
        for card in (self.experts, self.trend, self.requests):
            card.show_state(state)

    def _offer(self, name: str) -> str:
        if not self.context.state.model.value.name:
            return "The built-in model is synthetic. Choose a model above to get real answers."
        settings = "the settings that you chose" if self._offered_profile() else "its tuned settings, if it has any"
        return f"Start {name or 'the model'} with {settings}."

    def _arrange(self, is_compact: bool, has_experts: bool) -> None:
        if self._arrangement != (is_compact, has_experts):
            self._arrangement = (is_compact, has_experts)
            self._place_cards(is_compact, has_experts)
        for card in self._low_cards:
            card.setFixedHeight(max(_LEAST_LOWER_HEIGHT, round(_LOWER_SHARE * self.height())))
        self.panels.setVisible(is_compact)
        self.panels.buttons["experts"].setVisible(has_experts)
        if not has_experts and self.panels.current == "experts":
            self.panels.choose("requests")
        shown = {self.panels.current} if is_compact else {"requests", "experts", "connect"}
        self.requests.setVisible("requests" in shown)
        self.trend.setVisible("requests" in shown)
        self.experts.setVisible("experts" in shown and has_experts)
        self.connection.setVisible("connect" in shown)

    def _place_cards(self, is_compact: bool, has_experts: bool) -> None:
        """Without the experts' map beside the chat, the requests take its place."""
        for card in (self.connection, self.trend, self.requests):
            for layout in (self._left, self._right, self._lower):
                layout.removeWidget(card)
            card.setMinimumHeight(0)
            card.setMaximumHeight(self.maximumHeight())
        self._lower.addWidget(self.trend, 38)
        self._low_cards = [self.trend]
        if is_compact:
            self._right.insertWidget(1, self.connection, 1)
        else:
            self._left.addWidget(self.connection)
            self._low_cards.append(self.connection)
        if has_experts and not is_compact:
            self._lower.addWidget(self.requests, 62)
            self._low_cards.append(self.requests)
        else:
            self._right.insertWidget(1, self.requests, 1)


def _model_name(profile: Profile) -> str:
    """As the header has it."""
    return (profile.model.path or "") if profile.model else ""
