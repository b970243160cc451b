"""A chat with the server. Each answer is a `rigtune chat` on the host, so it works the same over ssh."""

from functools import partial

import msgspec
from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QScrollArea, QWidget

from rigtune.app.cli.results.serving import ChatResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.job import Job
from rigtune.app.state.chat import Chat, Turn, TurnState
from rigtune.app.state.server import Phase
from rigtune.app.window.pages.serve.composer import Composer, OptionsMenu
from rigtune.app.window.pages.serve.server import Server
from rigtune.app.window.pages.serve.turn_view import TurnView
from rigtune.engine.base.events import Event, Reasoning, Text
from rigtune.widgets.parts.badges import Icon
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import STRETCH, column, holder, row
from rigtune.widgets.parts.text import label
from rigtune.widgets.theme import theme

SUGGESTIONS = (
    "Explain a mixture of experts in three sentences.",
    "Write a Python function that merges two sorted lists.",
    "List five things to check when a computer is slow.",
)
_REDRAW_MS = 100  # the engine's threads want the cores that a redraw takes
_FOLLOWING_PIXELS = 24  # this near the end, the transcript follows the answer
_LONGEST_NAME = 40


class ChatCard(Card):
    server_wanted = Signal()

    def __init__(self, host: Host, server: Server) -> None:
        self.options_button = button("Chat options", kind="icon", icon="sliders-horizontal")
        self.new_button = button("New chat", icon="plus")
        super().__init__("Chat", "", self.options_button, self.new_button)
        self.chat = Chat()
        self.views: list[TurnView] = []
        self._host = host
        self._server = server
        self._job: Job | None = None
        self._is_following = True
        self._redraw = QTimer(self, singleShot=True, interval=_REDRAW_MS)
        self._redraw.timeout.connect(self._refresh)
        self.options = OptionsMenu(self)
        self.options_button.setMenu(self.options)
        self.new_button.clicked.connect(self.clear)
        self.composer = Composer()
        self.composer.sent.connect(self.ask)
        self.composer.stopped.connect(self.stop)
        self.suggestions = [button(text, partial(self.ask, text)) for text in SUGGESTIONS]
        self._lay_out()
        server.changed.connect(self._follow_server)
        self._refresh()

    def show_model(self, name: str) -> None:
        self.composer.field.setPlaceholderText(f"Message {name[:_LONGEST_NAME] or 'the model'}")

    def ask(self, question: str) -> None:
        """If no server runs, one is started, and the question waits for it."""
        if self.chat.open_turn:
            return
        if self._server.state.phase not in (Phase.STARTING, Phase.SERVING):
            self.server_wanted.emit()
        if self.views:
            self.views[-1].retry_button.hide()
        turn = Turn(question)
        self.chat.turns.append(turn)
        self.views.append(TurnView(turn, self.retry))
        self._turns.addWidget(self.views[-1])
        self._is_following = True
        self._follow_server()
        self._refresh()
        self.composer.field.setFocus()

    def retry(self) -> None:
        self.ask(self._drop_last().question)

    def stop(self) -> None:
        turn = self.chat.open_turn
        if turn:
            turn.state = TurnState.STOPPED
            self._refresh()
        if self._job:
            self._job.cancel()

    def clear(self) -> None:
        self.stop()
        while self.views:
            self._drop_last()
        self._refresh()

    def _lay_out(self) -> None:
        for suggestion in self.suggestions:
            suggestion.setFont(theme.font())
        icon = row(STRETCH, Icon("chats-circle", "muted", 36), STRETCH)
        title = row(STRETCH, label("Try the model", "title"), STRETCH)
        choices = row(STRETCH, column(*self.suggestions), STRETCH)
        self._empty = holder(column(STRETCH, icon, title, choices, STRETCH, spacing=theme.space.gap))
        self._turns = column(spacing=theme.space.padding)
        content = QWidget()
        content.setLayout(column(self._turns, STRETCH))
        content.setContentsMargins(0, theme.space.tight, theme.space.tight, 0)
        self.transcript = QScrollArea(widgetResizable=True)
        self.transcript.setAccessibleName("Conversation")
        self.transcript.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.transcript.setWidget(content)
        content.setAutoFillBackground(False)
        bar = self.transcript.verticalScrollBar()
        bar.rangeChanged.connect(self._keep_to_the_end)
        bar.valueChanged.connect(self._note_scrolling)
        self.body.addWidget(self._empty, 1)
        self.body.addWidget(self.transcript, 1)
        self.body.addWidget(self.composer)

    def _keep_to_the_end(self, start: int, end: int) -> None:
        if self._is_following:
            self.transcript.verticalScrollBar().setValue(end)

    def _note_scrolling(self, position: int) -> None:
        self._is_following = position >= self.transcript.verticalScrollBar().maximum() - _FOLLOWING_PIXELS

    def _drop_last(self) -> Turn:
        view = self.views.pop()
        view.hide()
        view.deleteLater()
        return self.chat.turns.pop()

    def _follow_server(self) -> None:
        turn = self.chat.open_turn
        state = self._server.state
        if not turn:
            return
        if turn.state is TurnState.ASKED:
            turn.progress = state.chat_request(turn.progress, bool(turn.text or turn.reasoning))
        elif state.phase is Phase.SERVING and state.serving:
            self._send(turn, state.serving.url)
        elif not state.is_up:
            turn.fail("The server did not start.")
        self._refresh()

    def _send(self, turn: Turn, url: str) -> None:
        turn.state = TurnState.ASKED
        self.chat.options = self.options.options()
        arguments = ["chat", f"--url={url}", "--messages=-", *self.chat.options.flags()]
        messages = msgspec.json.encode(self.chat.messages()).decode()
        command = Command("The chat", arguments, ChatResult, Lane.WATCHING, (Text, Reasoning), messages)
        job = self._host.run(command, turn.finish, lambda message, _: turn.fail(message))
        job.reported.connect(partial(self._hear, turn))
        job.ended.connect(partial(self._end, job))
        self._job = job

    def _hear(self, turn: Turn, event: Event) -> None:
        if isinstance(event, Text):
            turn.text += event.text
        elif isinstance(event, Reasoning):
            turn.reasoning += event.text
        if not self._redraw.isActive():
            self._redraw.start()

    def _end(self, job: Job) -> None:
        if job is self._job:
            self._job = None
        self._refresh()

    def _refresh(self) -> None:
        self._empty.setVisible(not self.views)
        self.transcript.setVisible(bool(self.views))
        self.new_button.setEnabled(bool(self.views))
        self.composer.show_answering(self.chat.open_turn is not None)
        if self.views:
            self.views[-1].refresh()
