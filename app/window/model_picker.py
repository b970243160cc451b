"""Chooses the model that the pages work on, and says what it is."""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QFileDialog, QInputDialog, QMenu, QPushButton, QSizePolicy

from rigtune.app.hosts.command import Command
from rigtune.app.hosts.job import Job
from rigtune.app.state.shared import ChosenModel
from rigtune.app.window.page import Context
from rigtune.engine.base.units import format_bytes
from rigtune.engine.library.naming import name_and_quant
from rigtune.widgets.parts.badges import Icon
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.layouts import STRETCH, row
from rigtune.widgets.parts.text import ElidedLabel, plain_tooltip

if TYPE_CHECKING:
    from rigtune.engine.measuring.description import Description

_BUILT_IN = "The built-in model is synthetic: it has random weights, and is good only for measuring."
_MOST_RECENT = 8
_MOST_OFFERED = 16


class ModelPicker(QPushButton):
    def __init__(self, context: Context, problem: Banner) -> None:
        super().__init__()
        self._context = context
        self._problem = problem
        self._key = context.host_key
        self._inspection: Job | None = None
        self.name = ElidedLabel(style="strong")
        self.detail = ElidedLabel(style="small", tone="muted")
        parts = (Icon("cube"), self.name, self.detail)
        caret = Icon("caret-down", "muted", 13)
        for part in (*parts, caret):
            part.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        content = row(*parts, STRETCH, caret)
        content.setContentsMargins(10, 0, 10, 0)
        self.setLayout(content)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self.setFixedHeight(32)
        self.setMinimumWidth(260)
        self.setMaximumWidth(420)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setAccessibleName("Model")
        self._menu = QMenu(self)
        self._menu.setToolTipsVisible(True)
        self._menu.aboutToShow.connect(self._fill_menu)
        self.setMenu(self._menu)
        context.model_wanted.connect(self.choose)
        context.model_dialog_wanted.connect(self.browse)
        context.state.model.set(ChosenModel(context.preferences.text(f"{self._key}/model")))
        context.state.model.subscribe(self._show)

    def sizeHint(self) -> QSize:
        return QSize(max(330, 80 + self.name.sizeHint().width() + self.detail.sizeHint().width()), 32)

    def choose(self, name: str) -> None:
        model = ChosenModel(name.strip())
        current = self._context.state.model.value
        if model.name == current.name and current.description:
            return
        self._problem.hide()
        self._context.state.model.set(model)
        if not model.name:
            self._context.preferences.remember(f"{self._key}/model", "")
        self.inspect()

    def inspect(self) -> None:
        """Read the chosen model's header."""
        from rigtune.app.cli.results.model import InspectResult

        if self._inspection:
            self._inspection.cancel()
        model = self._context.state.model.value
        if model.name:
            command = Command("Reading the model", ["inspect", *model.arguments()], InspectResult)
            self._inspection = self._context.host.run(command, self._describe, self._refuse)

    def browse(self) -> None:
        if self._context.host.name:  # a file dialog would show this machine's files
            self.ask_for_name()
            return
        folder = str(PurePosixPath(self._context.state.model.value.name).parent)
        path, _ = QFileDialog.getOpenFileName(self, "Choose a model", folder, "GGUF models (*.gguf);;All files (*)")
        if path:
            self.choose(path)

    def ask_for_name(self) -> None:
        host = self._context.host.name
        question = f"A .gguf file{f' on {host}' if host else ''}, or hf:OWNER/REPO/FILE"
        current = self._context.state.model.value.name
        name, agreed = QInputDialog.getText(self, "Choose a model", question, text=current)
        if agreed:
            self.choose(name)

    def _describe(self, description: "Description") -> None:
        name = self._context.state.model.value.name
        self._context.state.model.set(ChosenModel(name, description))
        recent = list(dict.fromkeys([name, *self._recent()]))
        self._context.preferences.remember(f"{self._key}/model", name)
        self._context.preferences.remember(f"{self._key}/recent", recent[:_MOST_RECENT])
        if description.unsupported_reason:
            self._problem.show_warning(description.unsupported_reason)

    def _refuse(self, message: str, details: str) -> None:
        self._context.state.model.set(ChosenModel(self._context.state.model.value.name, error=message))
        self._problem.show_error(message, details)

    def _recent(self) -> list[str]:
        return self._context.preferences.texts(f"{self._key}/recent")

    def _show(self, model: ChosenModel) -> None:
        described = model.description
        if described:
            _, quant = name_and_quant(PurePosixPath(model.name).name)  # as the Models page calls it
            main_type = next(iter(described.bytes_by_type), "")
            facts = [
                quant or main_type,
                format_bytes(described.tensor_bytes),
                "synthetic" if described.synthetic else "",
            ]
            self._say(described.name, " · ".join(filter(None, facts)), f"{described.sentence()}\n{model.name}")
        elif model.name:
            self._say(PurePosixPath(model.name).name, "cannot be read" if model.error else "reading…", model.name)
        else:
            self._say("Built-in model", "synthetic", _BUILT_IN)

    def _say(self, name: str, detail: str, tip: str) -> None:
        self.name.setText(name)
        self.detail.setText(detail)
        self.setToolTip(plain_tooltip(tip))
        self.setAccessibleDescription(tip)
        self.updateGeometry()

    def _fill_menu(self) -> None:
        self._menu.clear()
        names = list(dict.fromkeys([*self._recent(), *self._context.state.found_models.value]))
        for name in names[:_MOST_OFFERED]:
            self._offer(name, PurePosixPath(name).name, name)
        self._offer("", "Built-in model (synthetic)", _BUILT_IN)
        self._menu.addSeparator()
        self._menu.addAction("All models", lambda: self._context.open_page("models"))
        if not self._context.host.name:
            self._menu.addAction("Choose a file…", self.browse)
        self._menu.addAction("Type a path, or a name on Hugging Face…", self.ask_for_name)

    def _offer(self, name: str, text: str, tip: str) -> None:
        action = self._menu.addAction(text.replace("&", "&&"))
        action.setToolTip(plain_tooltip(tip))
        action.setCheckable(True)
        action.setChecked(name == self._context.state.model.value.name)
        action.triggered.connect(lambda: self.choose(name))
