"""The strip on top: whether the server runs, its address, its figures, and Start or Stop."""

from collections.abc import Callable

from PySide6.QtWidgets import QFrame, QSpinBox

from rigtune.app.state.server import Phase, ServerState
from rigtune.widgets.charts.canvas import format_speed
from rigtune.widgets.chat.text_blocks import copy_button
from rigtune.widgets.parts.badges import Icon
from rigtune.widgets.parts.buttons import Segmented, button
from rigtune.widgets.parts.cards import Card, Stat
from rigtune.widgets.parts.layouts import STRETCH, Rule, column, holder, row
from rigtune.widgets.parts.text import ElidedLabel, label, paragraph
from rigtune.widgets.theme import Tone, theme

ENGINES = {"embedded": "Rigtune", "llama.cpp": "llama.cpp"}
DEFAULT_PORT = 8080
_HEADLINES: dict[Phase, tuple[str, Tone]] = {
    Phase.STOPPED: ("Not serving", "muted"),
    Phase.STARTING: ("Starting", "warning"),
    Phase.SERVING: ("Serving", "accent"),
    Phase.STOPPING: ("Stopping", "warning"),
    Phase.FAILED: ("The server failed", "danger"),
}
_FIGURE_WIDTHS = {"decode": 96, "prompt": 96, "context": 112, "answered": 72}  # so that nothing moves as they change
_LEAST_WIDTHS = {"context": 1060, "answered": 1160}  # of the page, for those figures
_LEAST_WIDTH_FOR_ACCESS = 1340
_NO_REQUEST = "No request has shown it yet."


class StatusCard(Card):
    def __init__(self, host_name: str, start: Callable[[], object], stop: Callable[[], object]) -> None:
        super().__init__()
        self.setAccessibleName("Server")
        self._host_name = host_name
        self._lamp = Icon("circle-fill", "muted", 14)
        self.headline = label(style="title")
        self.detail = ElidedLabel(style="small", tone="soft")
        self.address = paragraph(style="code", tone="text")
        self.address.setWordWrap(False)
        self.address.setMinimumWidth(0)
        self.address.setAccessibleName("Address")
        self.copy_button = copy_button("Copy the address", self.address.text, "plain", "Copy")
        self._reach = ElidedLabel(style="small", tone="soft")
        self._protocols = ElidedLabel(style="small", tone="muted")
        self.stats = {
            "decode": Stat("Decode", "tok/s", "headline", marked=False),
            "prompt": Stat("Prompt", "tok/s", "headline", marked=False),
            "context": Stat("Context", "", "headline", marked=False),
            "answered": Stat("Answered", "", "headline", marked=False),
        }
        self.engine = Segmented("Engine", ENGINES)
        self.engine.setToolTip("Whose tuned settings to serve with")
        self.port = QSpinBox(minimum=0, maximum=65535, value=DEFAULT_PORT)
        self.port.setSpecialValueText("any")
        self.port.setAccessibleName("Port")
        self.start_button = button("Start", start, "primary", "play-fill", "Start the server", large=True)
        self.stop_button = button("Stop", stop, icon="stop-fill", tip="Stop the server", large=True)
        self._lay_out()

    def show_state(self, state: ServerState, offer: str, width: int) -> None:
        """`offer` says what Start would serve."""
        headline, tone = _HEADLINES[state.phase]
        self.headline.setText(headline)
        self._lamp.show_icon("circle-fill", tone)
        self.detail.setText(_detail_of(state) if state.is_up else offer)
        self._set_up.setVisible(not state.is_up)
        self.start_button.setVisible(not state.is_up)
        self.stop_button.setVisible(state.is_up)
        self.stop_button.setEnabled(state.phase is not Phase.STOPPING)
        serving = state.serving if state.is_up else None
        self._address_box.setVisible(bool(serving))
        self._access.setVisible(bool(serving) and width >= _LEAST_WIDTH_FOR_ACCESS)
        for name, figure in self._figures.items():
            figure.setVisible(bool(serving) and width >= _LEAST_WIDTHS.get(name, 0))
        if serving:
            self.address.setText(f"{serving.url}/v1")
            reach = f"On {self._host_name} only" if self._host_name else "This machine only"
            self._reach.setText(f"{reach}, with a key" if serving.needs_key else reach)
            self._protocols.setText("OpenAI and Anthropic APIs")
            self.address.setToolTip(self._reach.toolTip())
            self._show_figures(state, serving.context)

    def _lay_out(self) -> None:
        self._address_box = QFrame()
        self._address_box.setObjectName("address")
        content = row(self.address, self.copy_button, spacing=theme.space.padding)
        content.setContentsMargins(12, 3, 3, 3)
        self._address_box.setLayout(content)
        reach = column(STRETCH, self._reach, self._protocols, STRETCH, spacing=2)
        self._access = holder(row(Icon("shield-check", "muted"), reach))
        self._figures = {}
        for name, stat in self.stats.items():
            stat.setMinimumWidth(_FIGURE_WIDTHS[name])
            self._figures[name] = holder(row(Rule(vertical=True), stat, spacing=theme.space.padding))
        self._set_up = holder(
            row(
                label("Engine", "small", "muted"),
                self.engine,
                label("Port", "small", "muted"),
                self.port,
                spacing=theme.space.gap,
            )
        )
        words = column(row(self._lamp, self.headline, STRETCH), self.detail, spacing=2)
        self.detail.setContentsMargins(22, 0, 0, 0)
        self.body.setContentsMargins(theme.space.padding, 11, theme.space.padding, 11)
        self.body.addLayout(
            row(
                words,
                column(STRETCH, self._address_box, STRETCH, spacing=0),
                self._access,
                STRETCH,
                *self._figures.values(),
                self._set_up,
                self.start_button,
                self.stop_button,
                spacing=theme.space.padding,
            )
        )

    def _show_figures(self, state: ServerState, context: int | None) -> None:
        tokens = state.context_tokens
        self.stats["context"].unit.setText(f"of {_short(context)}" if context else "tokens")
        texts = {
            "decode": format_speed(state.decode_tps) if state.decode_tps else "",
            "prompt": format_speed(state.prompt_tps) if state.prompt_tps else "",
            "context": _short(tokens) if tokens else "",
            "answered": f"{state.requests.answered:,}",
        }
        for name, text in texts.items():
            if text:
                self.stats[name].show_figure(text)
            else:
                self.stats[name].show_unavailable(_NO_REQUEST)


def _detail_of(state: ServerState) -> str:
    if not state.serving:
        return state.stage or "Loading the model"
    minutes = int(state.uptime_seconds // 60)
    uptime = f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes} min"
    tuning = "tuned" if state.serving.is_tuned else "not tuned"
    return f"{ENGINES[state.serving.backend]}, {tuning} · up {uptime}"


def _short(tokens: int) -> str:
    """Contexts are named in units of 1,024."""
    if tokens < 1024:
        return str(tokens)
    decimals = 1 if tokens < 100 * 1024 else 0
    return f"{tokens / 1024:.{decimals}f}".removesuffix(".0") + "k"
