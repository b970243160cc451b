"""Cuts a model's Markdown into pieces that are quick to draw, and turns prose into HTML that can load nothing."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})")
# Only the last piece changes as an answer arrives, so these bound the work of each redraw.
_WANTED_CHARACTERS = 1200
_MOST_CHARACTERS = 4000


@dataclass(frozen=True)
class Piece:
    text: str
    is_code: bool = False


def pieces_of(text: str) -> list[Piece]:
    pieces: list[Piece] = []
    lines: list[str] = []
    fence: re.Match[str] | None = None
    for line in text.splitlines():
        if fence is None:
            fence = _FENCE.match(line)
            if fence:
                pieces += _prose(lines)
                lines = []
            else:
                lines.append(line)
        elif line.strip().startswith(fence[2]) and not line.strip().strip(fence[2][0]):
            pieces.append(Piece("\n".join(lines), is_code=True))
            lines = []
            fence = None
        else:
            lines.append(line.removeprefix(fence[1]))
    return pieces + ([Piece("\n".join(lines), is_code=True)] if fence else _prose(lines))


def _prose(lines: list[str]) -> list[Piece]:
    """Cut between paragraphs where that can be done."""
    text = "\n".join(lines).strip()
    pieces = []
    at = 0
    while at < len(text):
        end = _end_of_piece(text, at)
        pieces.append(Piece(text[at:end].strip()))
        at = end
    return pieces


def _end_of_piece(text: str, start: int) -> int:
    limit = start + _MOST_CHARACTERS
    gap = re.compile(r"\n\n(?=\S)").search(text, start + _WANTED_CHARACTERS, limit)
    if gap:
        return gap.end()
    if limit >= len(text):
        return len(text)
    for separator in ("\n", " "):
        at = text.rfind(separator, start + _WANTED_CHARACTERS, limit)
        if at >= 0:
            return at
    return limit


def _address(token: Token, attribute: str) -> str:
    return html.escape(str(token.attrGet(attribute)))


def _link_open(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return ""


def _link_close(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """A link is no link: its address is shown, so that its words cannot hide where it leads."""
    opener = next(token for token in reversed(tokens[:index]) if token.type == "link_open")
    return "" if opener.markup == "autolink" else f" ({_address(opener, 'href')})"


def _image(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return f"[image: {html.escape(tokens[index].content)}] ({_address(tokens[index], 'src')})"


_PARSER = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_PARSER.add_render_rule("link_open", _link_open)
_PARSER.add_render_rule("link_close", _link_close)
_PARSER.add_render_rule("image", _image)


def html_of(prose: str) -> str:
    return str(_PARSER.render(prose)).rstrip()
