"""The list of models, under the choices that filter it, order it and set its context."""

from typing import cast

from PySide6.QtCore import Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QComboBox, QStackedWidget, QWidget

from rigtune.app.state.library import ORDERS, Order, counts_by_source, groups_of
from rigtune.app.window.preferences import Preferences
from rigtune.engine.library.entries import SOURCE_TITLES, Entry, Place, Source
from rigtune.widgets.library.model_list import ModelList
from rigtune.widgets.parts.buttons import Segmented
from rigtune.widgets.parts.cards import Card, EmptyState
from rigtune.widgets.parts.layouts import STRETCH, column, holder, row
from rigtune.widgets.theme import theme

_ALL = "all"
_CONTEXTS = {str(1024 * size): f"Context {size}k" for size in (4, 8, 16, 32, 64, 128, 256)}
_USUAL_CONTEXT = "32768"
_ORDER_KEY = "models/order"
_CONTEXT_KEY = "models/context"


class LibraryCard(Card):
    context_changed = Signal()

    def __init__(self, preferences: Preferences, *remedies: QWidget) -> None:
        """The `remedies` are offered when no model is found."""
        super().__init__()
        self.setAccessibleName("The library")
        self._entries: list[Entry] = []
        self.models = ModelList()
        titles = {str(source): title for source, title in SOURCE_TITLES.items() if source != "hub"}
        self.sources = Segmented("Where the models are", {_ALL: "All"} | titles)
        self._source_menu = _choice("Where the models are", {}, "")  # stands in for those where they do not fit
        self.order = _choice("Order", cast(dict[str, str], ORDERS), preferences.text(_ORDER_KEY))
        self.context = _choice("Context", _CONTEXTS, preferences.text(_CONTEXT_KEY, _USUAL_CONTEXT))
        self.context.setToolTip("The tokens that the KV cache must hold, or fewer if a model was trained on fewer")
        self.empty = EmptyState("stack", "No model found", "", *remedies)
        self._waiting = EmptyState("stack", "Looking for models…")
        choices = row(self.sources, self._source_menu, STRETCH, self.order, self.context)
        choices.setContentsMargins(theme.space.padding, theme.space.gap, theme.space.padding, theme.space.tight)
        self._listing = holder(column(choices, self.models.titles, (self.models, 1), self.models.legend, spacing=0))
        self._stack = QStackedWidget()
        for state in (self._waiting, self.empty, self._listing):
            self._stack.addWidget(state)
        self.body.setContentsMargins(0, 0, 0, 0)
        self.body.addWidget(self._stack)
        self.setMinimumWidth(560)

        self.sources.chosen.connect(self._arrange)
        self._source_menu.activated.connect(lambda: self.sources.choose(self._source_menu.currentData()))
        self.order.currentIndexChanged.connect(self._arrange)
        self.order.currentIndexChanged.connect(lambda: preferences.remember(_ORDER_KEY, self.order.currentData()))
        self.context.currentIndexChanged.connect(lambda: preferences.remember(_CONTEXT_KEY, self.context.currentData()))
        self.context.currentIndexChanged.connect(self.context_changed)

    def context_flags(self) -> list[str]:
        return ["--context", self.context.currentData()]

    def show_entries(self, entries: list[Entry], places: list[Place]) -> None:
        self._entries = entries
        counts = counts_by_source(entries)
        self._source_menu.clear()
        for key, choice in self.sources.buttons.items():
            count = len(entries) if key == _ALL else counts[cast(Source, key)]
            choice.setText(f"{SOURCE_TITLES.get(cast(Source, key), 'All')}  {count}")
            choice.setVisible(bool(count))
            if count:
                self._source_menu.addItem(choice.text(), key)
            elif choice.isChecked():
                self.sources.choose(_ALL)
        folders = "\n".join(place.folder for place in places)
        self.empty.message.setText(f"These folders were searched for GGUF files:\n\n{folders}")
        self._stack.setCurrentWidget(self._listing if entries else self.empty)
        self._arrange()
        self._fit_choices()

    def show_failure(self) -> None:
        if not self._entries:
            self._waiting.title.setText("The models could not be listed")

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit_choices()

    def _fit_choices(self) -> None:
        needed = sum(each.sizeHint().width() + theme.space.gap for each in (self.sources, self.order, self.context))
        has_room = needed + 2 * theme.space.padding <= self.width()
        self.sources.setVisible(has_room)
        self._source_menu.setVisible(not has_room)

    def _arrange(self) -> None:
        key = self.sources.current
        self._source_menu.setCurrentIndex(self._source_menu.findData(key))
        source = None if key == _ALL else cast(Source, key)
        self.models.show_groups(groups_of(self._entries, source, cast(Order, self.order.currentData())))


def _choice(name: str, texts: dict[str, str], remembered: str) -> QComboBox:
    box = QComboBox()
    box.setAccessibleName(name)
    box.setFont(theme.font("small_strong"))
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
    for key, text in texts.items():
        box.addItem(text, key)
    box.setCurrentIndex(max(0, box.findData(remembered)))
    return box
