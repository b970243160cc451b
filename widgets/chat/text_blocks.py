"""Blocks of text that can be selected, and are as tall as their content: plain, Markdown, and code."""

import math
import re
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QSizeF, Qt, QTimer, QUrl
from PySide6.QtGui import QGuiApplication, QPaintEvent, QSyntaxHighlighter, QTextCursor, QTextOption, QWheelEvent
from PySide6.QtWidgets import QFrame, QPlainTextEdit, QPushButton, QTextEdit, QWidget

from rigtune.widgets.chat.markdown import Piece, html_of, pieces_of
from rigtune.widgets.parts.buttons import Kind, button
from rigtune.widgets.parts.layouts import STRETCH, column, row
from rigtune.widgets.theme import Tone, theme

_COPIED_MS = 1200
_MOST_CODE_LINES = 24  # a longer block scrolls
_SELECTABLE = Qt.TextInteractionFlag.TextSelectableByMouse | Qt.TextInteractionFlag.TextSelectableByKeyboard
# What most languages share. A lexer for each would hold the window up as it loads.
_LEXEMES = re.compile(
    r"""(?P<muted>(?<!\S)(?:#|//)(?:\s.*|$)|\b(?:from|import|def|class|return|fn|func|function|const|let|var)\b)"""
    r"""|(?P<accent>"(?:[^"\\]|\\.)*+"|(?<!\w)'(?:[^'\\]|\\.)*+'|(?<![\w.:/-])\d+(?:\.\d+)?\b)"""
)
_MOST_COLOURED_LINES = 500
_MOST_COLOURED_CHARACTERS = 400  # of a line
# These greys suit both themes, so that a switch need not lay a long chat out again.
_PROSE_STYLE = """
    p, ul, ol, pre, table, blockquote { margin-top: 0; margin-bottom: 8px; }
    p, li { line-height: 120%; }
    h1, h2, h3, h4, h5, h6 { font-size: large; font-weight: 600; margin-top: 4px; margin-bottom: 6px; }
    code { background-color: rgba(128, 140, 160, 0.2); }
    pre { white-space: pre-wrap; }
    table { border-collapse: collapse; }
    td, th { border: 1px solid #7d899c; padding: 3px 8px; }
    blockquote { font-style: italic; margin-left: 14px; }
"""


def copy_button(name: str, text_of: Callable[[], str], kind: Kind = "flat", text: str = "") -> QPushButton:
    """It shows a tick for a moment, since nothing else tells that it worked."""

    def copy() -> None:
        QGuiApplication.clipboard().setText(text_of())
        widget.setIcon(theme.icon("check", "accent"))
        QTimer.singleShot(_COPIED_MS, widget, lambda: widget.setIcon(theme.icon("copy")))

    widget = button(text, copy, kind, tip=name)
    widget.setIcon(theme.icon("copy"))
    widget.setAccessibleName(name)
    return widget


def _extend(editor: QTextEdit | QPlainTextEdit, shown: str, text: str) -> None:
    """Adding only what is new keeps the selection, and lays out only the last line."""
    if shown and text.startswith(shown):
        cursor = QTextCursor(editor.document())
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.insertText(text[len(shown) :])
    else:
        editor.setPlainText(text)


class TextBlock(QTextEdit):
    def __init__(self, tone: Tone = "text") -> None:
        super().__init__(readOnly=True, undoRedoEnabled=False)
        self.setProperty("tone", tone)
        self.setFont(theme.font())
        self.setTextInteractionFlags(_SELECTABLE)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(1)
        self.document().setDocumentMargin(0)
        self.document().setIndentWidth(20)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._shown = ""

    def show_text(self, text: str) -> None:
        _extend(self, self._shown, text)
        self._shown = text

    def loadResource(self, kind: int, name: QUrl | str) -> Any:
        """Nothing is ever loaded, from the network or the disk."""
        return b""

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # it is for the transcript

    def _fit(self, size: QSizeF) -> None:
        self.setFixedHeight(math.ceil(size.height()))


class ProseBlock(TextBlock):
    def __init__(self) -> None:
        super().__init__()
        self.document().setDefaultStyleSheet(f"{_PROSE_STYLE} code {{ font-family: '{theme.font('code').family()}'; }}")

    def show_text(self, text: str) -> None:
        self.setHtml(html_of(text))


class _Highlighter(QSyntaxHighlighter):
    def highlightBlock(self, text: str) -> None:
        if self.currentBlock().blockNumber() >= _MOST_COLOURED_LINES:
            return
        for lexeme in _LEXEMES.finditer(text[:_MOST_COLOURED_CHARACTERS]):
            colour = theme.colour("muted" if lexeme["muted"] else "accent")
            self.setFormat(_utf16_length(text[: lexeme.start()]), _utf16_length(lexeme[0]), colour)


def _utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


class CodeBlock(QFrame):
    def __init__(self, name: str = "Code", fitted: bool = True, coloured: bool = True) -> None:
        """One that is not `fitted` takes the room that it is given."""
        super().__init__()
        self.text = ""
        self._fitted = fitted
        self.editor = QPlainTextEdit(readOnly=True, undoRedoEnabled=False)
        self.editor.setAccessibleName(name)
        self.editor.setFont(theme.font("code"))
        self.editor.setTextInteractionFlags(_SELECTABLE)
        self.editor.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.editor.setTabStopDistance(self.editor.fontMetrics().horizontalAdvance("    "))
        self.editor.setMinimumSize(1, 1)
        self.editor.document().setDocumentMargin(2)
        self.editor.horizontalScrollBar().rangeChanged.connect(self._fit)
        self._highlighter = _Highlighter(self.editor.document()) if coloured else None
        self._colours = theme.colours
        self.copy_button = copy_button(f"Copy the {name.lower()}", lambda: self.text)
        content = row((self.editor, 1), column(self.copy_button, STRETCH), spacing=0)
        content.setContentsMargins(10, 7, 5, 7)
        self.setLayout(content)

    def show_text(self, text: str) -> None:
        if text != self.text:
            _extend(self.editor, self.text, text)
            self.text = text
        self._fit()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Only the blocks that are seen follow a switch of the theme at once."""
        if self._highlighter and self._colours is not theme.colours:
            self._colours = theme.colours
            QTimer.singleShot(0, self, self._highlighter.rehighlight)
        super().paintEvent(event)

    def _fit(self) -> None:
        if self._fitted:
            document = self.editor.document()
            line_height = document.documentLayout().blockBoundingRect(document.firstBlock()).height()
            if document.blockCount() == 1:
                line_height -= document.documentMargin()  # the last block's height has the margin in it
            bar = self.editor.horizontalScrollBar()
            bar_height = bar.sizeHint().height() if bar.maximum() else 0
            lines = min(document.blockCount(), _MOST_CODE_LINES)
            self.editor.setFixedHeight(math.ceil(lines * line_height + 2 * document.documentMargin()) + bar_height + 1)


class MarkdownView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[ProseBlock | CodeBlock] = []
        self._pieces: list[Piece] = []
        self._column = column(spacing=6)
        self.setLayout(self._column)

    def show_text(self, text: str) -> None:
        pieces = pieces_of(text)
        kept = 0
        while kept < min(len(pieces), len(self._pieces)) and pieces[kept].is_code == self._pieces[kept].is_code:
            kept += 1
        for block in self.blocks[kept:]:
            block.hide()
            block.deleteLater()
        del self.blocks[kept:]
        for index, piece in enumerate(pieces):
            if index >= kept:
                self.blocks.append(CodeBlock() if piece.is_code else ProseBlock())
                self._column.addWidget(self.blocks[index])
            if index >= kept or piece != self._pieces[index]:
                self.blocks[index].show_text(piece.text)
        self._pieces = pieces
