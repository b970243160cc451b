"""The light and the dark colours, by what they are for. A colour always comes with a label."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from PySide6.QtGui import QColor

# The colours that text, icons and badges take.
Tone = Literal["text", "soft", "muted", "accent", "on_accent", "warning", "danger"]


@dataclass(frozen=True)
class Colours:
    window: str
    card: str
    raised: str  # a button, or a box inside a card
    selected: str
    border: str
    outline: str  # of a control
    track: str  # the empty part of a bar or a ring
    text: str
    soft: str  # running text
    muted: str  # captions, units and axes
    accent: str  # the GPU cache, success and the one main action
    on_accent: str  # text on any strong fill
    warning: str  # heat too
    danger: str
    strong_bar: str  # dense layers, measured speed
    neutral_bar: str  # the KV cache, the baseline, the rest
    nodes: tuple[str, ...]  # none is green or amber, which have meanings of their own

    def node(self, index: int) -> str:
        """By the node's place in the topology, since ids may be sparse, such as 0 and 8."""
        return self.nodes[index % len(self.nodes)]


DARK = Colours(
    window="#0d1015",
    card="#151920",
    raised="#1d232c",
    selected="#262d39",
    border="#252c37",
    outline="#394352",
    track="#2d3440",
    text="#eaeef4",
    soft="#b9c2cf",
    muted="#8f9aab",
    accent="#5be3b0",
    on_accent="#0a1a14",
    warning="#feb453",
    danger="#ff7b86",
    strong_bar="#d3dae4",
    neutral_bar="#6e7b8f",
    nodes=("#5aa9ff", "#de6fa8", "#a78bfa", "#4cc9e0", "#f08a72", "#c5cf6a", "#8fa3ff", "#d9a0e8"),
)
LIGHT = Colours(
    window="#f0f2f5",
    card="#ffffff",
    raised="#f3f5f9",
    selected="#e3e8ef",
    border="#dadfe7",
    outline="#bcc5d2",
    track="#dadde4",
    text="#141922",
    soft="#3a4454",
    muted="#5a6577",
    accent="#077a5a",
    on_accent="#ffffff",
    warning="#a85206",
    danger="#bf2338",
    strong_bar="#333d4c",
    neutral_bar="#7d899c",
    nodes=("#1868d0", "#8e1a6b", "#6b3fd4", "#08768c", "#b5432a", "#667000", "#3a46a8", "#9a3fb0"),
)


def faded(colour: str | QColor, opacity: float) -> QColor:
    result = QColor(colour)
    result.setAlphaF(opacity)
    return result


@lru_cache(maxsize=4096)
def mixed(start: str, end: str, share: float) -> QColor:
    """The opaque colour that lies `share` of the way from `start` to `end`. It is shared: do not change it."""
    first = QColor(start)
    last = QColor(end)
    return QColor.fromRgbF(
        first.redF() + share * (last.redF() - first.redF()),
        first.greenF() + share * (last.greenF() - first.greenF()),
        first.blueF() + share * (last.blueF() - first.blueF()),
    )
