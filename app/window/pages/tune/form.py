"""Asks what to tune, for what, and for how long, and gives the flags that say so."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QLayout, QLineEdit, QPlainTextEdit, QWidget

from rigtune.app.window.page import Context
from rigtune.engine.tuning.results import REQUEST_ANSWER_TOKENS, REQUEST_PROMPT_TOKENS
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import STRETCH, Rule, column, holder, row
from rigtune.widgets.parts.text import label
from rigtune.widgets.parts.tiles import Tile, Tiles
from rigtune.widgets.theme import theme
from rigtune.widgets.tuning.settings_form import SettingsForm

_AUTOMATIC = "auto"
_ENGINES = {
    "embedded": Tile("lightning", "Rigtune's own", "It needs nothing else installed."),
    "llama.cpp": Tile("terminal-window", "My llama.cpp", "Your own command is the baseline to beat."),
    "both": Tile("scales", "Both", "Each is tuned, and then they are ranked."),
}
_WORKLOADS = {
    "typical": Tile(
        "timer", "Quick", f"A request that reads {REQUEST_PROMPT_TOKENS} tokens and writes {REQUEST_ANSWER_TOKENS}."
    ),
    "chat": Tile("chat-circle", "Chat", "Short turns of one conversation."),
    "agent": Tile("robot", "Coding agent", "A long shared prefix, short turns, several clients."),
    "long": Tile("books", "Long documents", "Long prompts, deep into the context."),
    "file": Tile("file-text", "My requests", "A file of your own, whose text is never stored."),
}
_GOALS = {
    "request": Tile("arrows-left-right", "The whole request", "From sending it to its last token."),
    "decode": Tile("pencil-line", "Decoding", "How fast the answer is written."),
    "prompt": Tile("book-open", "Prompts", "How fast the prompt is read."),
}
_TEXTS = {
    "pin": ("Hold fixed", "Such as: batch threads=16"),
    "try": ("Also try", "Such as: threads=12,20"),
    "soak": ("Heat soak", "Such as 10m, or off. Default: if DIMMs throttle"),
}


class TuneForm(Card):
    """`advanced` is a card of its own, for the page to place."""

    changed = Signal()

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self.body.setSpacing(theme.space.gap)
        self._remembered: dict[str, Tiles] = {}
        self.engine = self._add_choice("engine", "Engine", _ENGINES)
        self._add_llama_fields()
        self.workload = self._add_choice("workload", "Workload", _WORKLOADS, share=2)
        self._add_requests_field()
        self.goal = self._add_choice("goal", "Speed up", _GOALS)
        self._add_budget()
        self.advanced = self._advanced_card()
        self._restore()
        self.changed.connect(self._show_what_applies)
        self._show_what_applies()

    @property
    def uses_llama(self) -> bool:
        return self.engine.current != "embedded"

    def arguments(self) -> list[str]:
        """The pasted command goes by standard input, where no other user can read a key in it."""
        flags = [f"--backend={self.engine.current}", f"--goal={self.goal.current}"]
        if self.workload.current == "file":
            flags.append(f"--workload={self.requests.text().strip()}")
        elif self.workload.current != "typical":
            flags.append(f"--workload={self.workload.current}")
        budget = self.budget.currentText().strip()
        if budget not in ("", _AUTOMATIC):
            flags.append(f"--budget={budget}")
        if self.command():
            flags.append("--from=-")
        if self.uses_llama:
            flags += [f"--llama-dir={folder}" for folder in self._build_folders()]
        flags += [flag for flag, box in self.switches.items() if box.isChecked()]
        for name, field in self.texts.items():
            flags += [f"--{name}={word}" for word in field.text().split()]
        return [*flags, *self.settings.arguments()]

    def command(self) -> str:
        return self.pasted.toPlainText().strip() if self.uses_llama else ""

    def remember(self) -> None:
        """All but the pasted command, which may hold a key."""
        preferences = self._context.preferences
        for key, choice in self._remembered.items():
            preferences.remember(f"tune/{key}", choice.current)
        preferences.remember("tune/budget", self.budget.currentText())
        preferences.remember(f"{self._context.host_key}/requests", self.requests.text())
        preferences.remember(f"{self._context.host_key}/builds", self._build_folders())

    def _restore(self) -> None:
        preferences = self._context.preferences
        for key, choice in self._remembered.items():
            choice.choose(preferences.text(f"tune/{key}"))
        self.budget.setCurrentText(preferences.text("tune/budget", _AUTOMATIC))
        self.requests.setText(preferences.text(f"{self._context.host_key}/requests"))
        self.builds.setPlainText("\n".join(preferences.texts(f"{self._context.host_key}/builds")))

    def _build_folders(self) -> list[str]:
        return [line.strip() for line in self.builds.toPlainText().splitlines() if line.strip()]

    def _add_choice(self, key: str, title: str, tiles: dict[str, Tile], share: int = 1) -> Tiles:
        choice = Tiles(title, tiles)
        choice.chosen.connect(self.changed)
        self.body.addLayout(column(label(title, "heading"), (choice, 1)), share)
        self._remembered[key] = choice
        return choice

    def _add_llama_fields(self) -> None:
        self.pasted = self._lines(
            "Your llama-server command", "Paste the command that starts your llama-server. No shell runs it.", 84
        )
        self.builds = self._lines(
            "Builds of llama.cpp", "Folders of builds, one a line. Default: the command's, or the PATH.", 50
        )
        self.builds.setToolTip("Several builds are each tuned, and then ranked. The first is the baseline's.")
        add = button("Add a build…", self._add_build, "icon", icon="folder-simple-plus")
        add.setEnabled(not self._context.host.name)
        self._llama_fields = holder(column(self.pasted, row((self.builds, 1), add)))
        self.body.addWidget(self._llama_fields)

    def _add_requests_field(self) -> None:
        self.requests = QLineEdit(placeholderText="The path of a file with one chat request a line, as JSON")
        self.requests.setAccessibleName("File of requests")
        self.requests.textChanged.connect(self.changed)
        browse = button("Choose the file…", self._choose_requests, "icon", icon="folder-open")
        browse.setEnabled(not self._context.host.name)
        self._requests_field = holder(row((self.requests, 1), browse))
        self.body.addWidget(self._requests_field)

    def _add_budget(self) -> None:
        self.budget = QComboBox(editable=True)
        self.budget.addItems([_AUTOMATIC, "1m", "5m", "15m", "1h"])
        self.budget.setMinimumWidth(110)
        self.budget.setAccessibleName("Time budget")
        self.budget.currentTextChanged.connect(self.changed)
        self.wait = QCheckBox("Wait until the machine is free")
        self.budget.setToolTip("The most time to take. With auto, the first load settles it.")
        title = label("Time budget", "heading")
        self.body.addLayout(row(title, self.budget, self.wait, STRETCH, spacing=theme.space.padding))

    def _advanced_card(self) -> Card:
        self.settings = SettingsForm()
        self.settings.changed.connect(self.changed)
        self.texts = {name: QLineEdit(placeholderText=example) for name, (_, example) in _TEXTS.items()}
        captioned: list[tuple[QWidget | QLayout, int]] = []
        for name, field in self.texts.items():
            field.setAccessibleName(_TEXTS[name][0])
            field.textChanged.connect(self.changed)
            captioned.append((column(label(_TEXTS[name][0], "small", "muted"), field, spacing=3), 1))
        grid = QCheckBox("Try every combination")
        grid.toggled.connect(self.changed)
        unlock = QCheckBox("Watch sensors that need root")
        unlock.setToolTip("It asks for your password. If you decline, tuning goes on without them.")
        self.switches = {"--wait": self.wait, "--grid": grid, "--unlock": unlock}
        fields = holder(
            column(
                self.settings,
                Rule(),
                row(*captioned, spacing=theme.space.gap),
                row(grid, unlock, STRETCH, spacing=24),
                spacing=theme.space.gap,
            )
        )
        self.show_advanced = button("Show", kind="link")
        self.show_advanced.setAccessibleName("Advanced settings")
        self.show_advanced.setCheckable(True)
        self.show_advanced.toggled.connect(fields.setVisible)
        self.show_advanced.toggled.connect(lambda shown: self.show_advanced.setText("Hide" if shown else "Show"))
        card = Card("Advanced", "The baseline's settings, the tests' lengths, and what to search", self.show_advanced)
        card.body.addWidget(fields)
        fields.hide()
        return card

    def _lines(self, name: str, example: str, height: int) -> QPlainTextEdit:
        field = QPlainTextEdit(tabChangesFocus=True, placeholderText=example)
        field.setAccessibleName(name)
        field.setFont(theme.font("code"))
        field.setFixedHeight(height)
        field.textChanged.connect(self.changed)
        return field

    def _show_what_applies(self) -> None:
        self._llama_fields.setVisible(self.uses_llama)
        self._requests_field.setVisible(self.workload.current == "file")

    def _add_build(self) -> None:
        folder = QFileDialog.getExistingDirectory(self, "Choose the folder that holds llama-server")
        if folder:
            self.builds.setPlainText("\n".join([*self._build_folders(), folder]))

    def _choose_requests(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Choose a file of requests", "", "JSON lines (*.jsonl);;All (*)")
        if path:
            self.requests.setText(path)
