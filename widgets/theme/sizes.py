"""Spacing and type sizes, in device-independent pixels."""

from dataclasses import dataclass
from typing import Literal

TextStyle = Literal["hero", "figure", "headline", "title", "heading", "strong", "body", "small", "small_strong", "code"]


@dataclass(frozen=True)
class Spacing:
    tight: int = 4
    near: int = 8  # between the things in a card
    gap: int = 12  # between cards
    padding: int = 14  # inside a card, and around a page
    card_radius: int = 10
    control_radius: int = 7


@dataclass(frozen=True)
class Type:
    pixels: int
    bold: bool = False
    tabular: bool = False  # digits of one width, so that a changing figure does not jitter


TYPES: dict[TextStyle, Type] = {
    "hero": Type(52, bold=True),
    "figure": Type(30, bold=True, tabular=True),
    "headline": Type(22, bold=True),
    "title": Type(18, bold=True),
    "heading": Type(14, bold=True),
    "strong": Type(13, bold=True),
    "body": Type(13),
    "small": Type(12),
    "small_strong": Type(12, bold=True),
    "code": Type(12),
}
