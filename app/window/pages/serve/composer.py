"""Where a message is typed, and the chat's options."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QCheckBox, QDoubleSpinBox, QFrame, QMenu, QPlainTextEdit, QWidget, QWidgetAction

from rigtune.app.state.chat import ChatOptions
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import STRETCH, column, holder, row
from rigtune.widgets.parts.text import label
from rigtune.widgets.theme import theme

_MOST_LINES = 5
_SERVERS_OWN = -0.1  # the temperature field's lowest value, which it shows as words


class _Field(QPlainTextEdit):
    entered = Signal()

    def __init__(self) -> None:
        super().__init__(tabChangesFocus=True)
        self.setAccessibleName("Message")
        self.setToolTip("Enter sends, and Shift+Enter starts a new line")
        self.document().setDocumentMargin(2)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if is_enter and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.entered.emit()
        else:
            super().keyPressEvent(event)

    def _fit(self) -> None:
        lines = min(_MOST_LINES, max(1, int(self.document().size().height())))  # this layout counts in lines
        self.setFixedHeight(lines * (self.fontMetrics().lineSpacing() + 1) + 6)


class Composer(QFrame):
    sent = Signal(str)
    stopped = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.field = _Field()
        self.field.entered.connect(self._send)
        self.send_button = button("Send", self._send, icon="paper-plane-right")
        self.stop_button = button("Stop", self.stopped.emit, icon="stop-fill", tip="Stop this answer")
        content = row((self.field, 1), self.send_button, self.stop_button)
        content.setContentsMargins(10, 5, 5, 5)
        self.setLayout(content)
        self.show_answering(False)

    def show_answering(self, is_answering: bool) -> None:
        self._is_answering = is_answering
        self.send_button.setVisible(not is_answering)
        self.stop_button.setVisible(is_answering)

    def _send(self) -> None:
        text = self.field.toPlainText().strip()
        if text and not self._is_answering:
            self.field.clear()
            self.sent.emit(text)


class OptionsMenu(QMenu):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.system = QPlainTextEdit(tabChangesFocus=True, placeholderText="None")
        self.system.setAccessibleName("System message")
        self.system.setFixedSize(320, 90)
        self.temperature = QDoubleSpinBox(minimum=_SERVERS_OWN, maximum=2, singleStep=0.1, decimals=1)
        self.temperature.setSpecialValueText("the server's")
        self.temperature.setValue(_SERVERS_OWN)
        self.temperature.setAccessibleName("Temperature")
        self.thinks = QCheckBox("Let the model think first")
        self.thinks.setChecked(True)
        temperature = row(label("Temperature", tone="soft"), STRETCH, self.temperature)
        form = column(
            label("System message", tone="soft"), self.system, temperature, self.thinks, margin=theme.space.near
        )
        action = QWidgetAction(self)
        action.setDefaultWidget(holder(form))
        self.addAction(action)

    def options(self) -> ChatOptions:
        temperature = self.temperature.value()
        return ChatOptions(self.system.toPlainText(), None if temperature < 0 else temperature, self.thinks.isChecked())
