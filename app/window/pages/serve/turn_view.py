"""One question and its answer: reasoning folded, Markdown, and the answer's figures."""

from collections.abc import Callable

from PySide6.QtWidgets import QFrame, QWidget

from rigtune.app.state.chat import Turn
from rigtune.widgets.charts.canvas import format_speed, text_width
from rigtune.widgets.chat.text_blocks import MarkdownView, TextBlock, copy_button
from rigtune.widgets.parts.badges import Badge
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import STRETCH, column, row
from rigtune.widgets.parts.text import ElidedLabel, paragraph
from rigtune.widgets.theme import theme

_BUBBLE_MARGIN = 13
_MOST_SHOWN_CHARACTERS = 4000  # of a question. A pasted file would take long to lay out, and bury the answer


class TurnView(QWidget):
    def __init__(self, turn: Turn, retry: Callable[[], object]) -> None:
        super().__init__()
        self.turn = turn
        self.fold = button("", self.refresh, "flat")
        self.fold.setCheckable(True)
        self.fold.setObjectName("fold")
        self.fold.setFont(theme.font("small"))
        self.reasoning = TextBlock("muted")
        self.answer = MarkdownView()
        self.error = paragraph(tone="danger")
        self.speed = Badge()
        self.remark = ElidedLabel(style="small", tone="muted")
        self.copy_button = copy_button("Copy the answer", lambda: turn.text)
        self.retry_button = button("", retry, "flat", tip="Ask again")
        self.retry_button.setIcon(theme.icon("arrows-clockwise"))
        self.retry_button.setAccessibleName("Ask again")
        footer = row(self.speed, (self.remark, 1), self.copy_button, self.retry_button)
        answer = column(row(self.fold, STRETCH), self.reasoning, self.answer, self.error, footer, spacing=6)
        self.setLayout(column(row((QWidget(), 1), (_bubble(turn.question), 6)), answer, spacing=theme.space.gap))
        self.refresh()

    def refresh(self) -> None:
        turn = self.turn
        is_unfolded = self.fold.isChecked()
        self.fold.setVisible(bool(turn.reasoning))
        self.fold.setText(turn.thought_title())
        self.fold.setIcon(theme.icon("caret-down" if is_unfolded else "caret-right", "muted"))
        self.reasoning.setVisible(is_unfolded)
        if is_unfolded:
            self.reasoning.show_text(turn.reasoning)
        self.answer.setVisible(bool(turn.text))
        self.answer.show_text(turn.text)
        self.error.setVisible(bool(turn.error))
        self.error.setText(turn.error)
        speed = turn.decode_tps
        self.speed.setVisible(bool(speed))
        if speed:
            self.speed.show_text(f"{format_speed(speed)} tok/s", "accent" if turn.is_open else "soft", "lightning-fill")
        self.remark.setText(turn.remark())
        self.copy_button.setVisible(bool(turn.text) and not turn.is_open)
        self.retry_button.setVisible(not turn.is_open)


def _bubble(question: str) -> QFrame:
    shown = question[:_MOST_SHOWN_CHARACTERS]
    if len(shown) < len(question):
        shown += f"\n… and {len(question) - len(shown):,} more characters"
    text = TextBlock()
    text.show_text(shown)
    bubble = QFrame()
    bubble.setObjectName("bubble")
    content = row(text)
    content.setContentsMargins(_BUBBLE_MARGIN, 8, _BUBBLE_MARGIN, 8)
    bubble.setLayout(content)
    widest = max(text_width(line.expandtabs(24), "body") for line in shown.split("\n"))
    bubble.setMaximumWidth(round(widest) + 2 * _BUBBLE_MARGIN + 4)
    return bubble
