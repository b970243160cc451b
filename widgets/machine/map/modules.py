"""Memory modules, coloured by heat, and the pipes from their channels to the memory bus."""

from dataclasses import dataclass
from itertools import chain

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QPainterPath

from rigtune.engine.base.units import ceil_div, format_bytes
from rigtune.engine.telemetry.overview.modules import Module, short_name
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.widgets.charts.canvas import Canvas, text_width
from rigtune.widgets.machine.drawing import (
    draw_box,
    draw_path,
    heat_colour,
    heat_range,
    ink_on,
    line_at,
    pipe_colour,
    place_colour,
)
from rigtune.widgets.machine.map.part import BADGE_PITCH, Part
from rigtune.widgets.theme import TextStyle, faded, mixed, theme

_TALLEST_STICK = 26
_SHORTEST_STICK = 15
_STICK_GAP = 2
_CHANNEL_GAP = 10
_EMPTY_WIDTH = 14  # of a slot beside a filled one
_TALLEST_BANK = 72
_BANK_CHIPS = 4


@dataclass
class Stick(Part):
    module: Module
    is_mirrored: bool = False

    def badge_at(self, earlier: int) -> QPointF:
        away = 9 + earlier * BADGE_PITCH
        return QPointF(
            self.area.left() - away if self.is_mirrored else self.area.right() + away, self.area.center().y()
        )

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        name = short_name(self.module.label)
        inner = self.area.adjusted(6, 0, -6, -2 if self._has_pins else 0)
        if self.module.is_empty:
            draw_box(canvas, self.area, None, theme.colours.outline, radius=3, dashed=True)
            self._label(canvas, inner, name, "empty", theme.colours.muted)
            return
        celsius = next((dimm.celsius for dimm in scene.sample.dimms if dimm.label == self.module.label), None)
        fill = heat_colour(0)
        value = f"{self.module.slot.size_bytes / 2**30:g} GiB" if self.module.slot else ""
        if celsius is not None:
            cool_celsius, hot_celsius = heat_range(scene)
            fill = heat_colour((celsius - cool_celsius) / (hot_celsius - cool_celsius))
            value = f"{celsius:.0f} °C"
        elif self.module.sensor:
            value = "\N{EN DASH} °C"
        canvas.bar(self.area, fill)
        self._label(canvas, inner, name, value, ink_on(fill))
        if self._has_pins:
            _draw_pins(canvas, self.area, faded(ink_on(fill), 0.3))

    @property
    def _has_pins(self) -> bool:
        return self.area.height() >= 20

    def _label(self, canvas: Canvas, area: QRectF, name: str, value: str, ink: str) -> None:
        """The value alone where both do not fit, and nothing where neither does."""
        style: TextStyle = "small" if self.module.is_empty else "small_strong"
        if self.area.height() < _SHORTEST_STICK - 3:
            return
        value = value if text_width(value, style) <= area.width() else value.removesuffix(" °C")
        spare = area.width() - text_width(value, style)
        if spare >= 0:
            canvas.text(area, value, ink, style, "right")
        if spare >= 18:
            canvas.text(QRectF(area.left(), area.top(), spare - 4, area.height()), name, ink)


@dataclass
class Bank(Part):
    """All of a socket's memory as one module, where the firmware's list is not at hand."""

    socket: int

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        colours = theme.colours
        nodes = scene.nodes_of(self.socket)
        size_bytes = sum(node.memory_bytes or 0 for node in nodes)
        has_memory = scene.has_memory(self.socket)
        body = bank_body(self.area)
        fill = heat_colour(0)
        if has_memory:
            canvas.bar(body, fill, radius=4)
            _draw_pins(canvas, body, faded(colours.text, 0.3))
            pitch = (body.width() - 12) / _BANK_CHIPS
            for number in range(_BANK_CHIPS):
                chip = QRectF(body.left() + 8 + number * pitch, body.top() + 8, pitch - 4, body.height() - 38)
                canvas.bar(chip, mixed(fill.name(), place_colour(scene, f"socket {self.socket}"), 0.35), radius=2)
        else:
            draw_box(canvas, body, None, colours.outline, radius=4, dashed=True)
        size = format_bytes(size_bytes) if size_bytes else "Memory"
        label = line_at(body, body.height() - 26) if has_memory else body
        canvas.text(label, size if has_memory else "No memory", colours.text, "small_strong", "centre")
        if has_memory:
            canvas.text(line_at(self.area, body.height() + 3), "Slots unlisted", colours.muted, side="centre")


def bank_area(column: QRectF) -> QRectF:
    """With its caption, below a body that is level with the memory bus."""
    height = min(_TALLEST_BANK, column.height() - 44)
    return QRectF(column.left(), column.center().y() - height / 2, column.width(), height + 22)


def bank_body(area: QRectF) -> QRectF:
    return area.adjusted(0, 0, 0, -22)


def _draw_pins(canvas: Canvas, area: QRectF, colour: QColor) -> None:
    path = QPainterPath(QPointF(area.left() + 5, area.bottom() - 2))
    path.lineTo(area.right() - 5, area.bottom() - 2)
    draw_path(canvas, path, colour, 2, dashes=(2, 2))


def arrange_sticks(column: QRectF, channels: list[list[Module]], is_mirrored: bool) -> list[list[Stick]]:
    """By channel. Its slots are stacked if there is room, and otherwise lie side by side."""
    most_rows = max(1, int(column.height() // (_SHORTEST_STICK + _STICK_GAP)))
    if len(channels) > most_rows:  # sensors that tell no channel, in their dozens
        per_row = ceil_div(len(channels), most_rows)
        channels = [list(chain(*channels[first : first + per_row])) for first in range(0, len(channels), per_row)]
    slot_count = sum(map(len, channels))
    is_stacked = slot_count * (_SHORTEST_STICK + _STICK_GAP) + 2 * len(channels) <= column.height()
    row_count = slot_count if is_stacked else len(channels)
    pitch = min(_TALLEST_STICK + _STICK_GAP, (column.height() - 2 * len(channels)) / row_count)
    pitch = min(pitch, max(_SHORTEST_STICK + 5, (column.height() - _CHANNEL_GAP * (len(channels) - 1)) / row_count))
    gap = min(2 * _CHANNEL_GAP, (column.height() - row_count * pitch) / max(1, len(channels) - 1))
    top = column.center().y() - (row_count * pitch + (len(channels) - 1) * gap - _STICK_GAP) / 2
    arranged = []
    for channel in channels:
        sticks = []
        for row in [[module] for module in channel] if is_stacked else [channel]:
            sticks += _side_by_side(QRectF(column.left(), top, column.width(), pitch - _STICK_GAP), row, is_mirrored)
            top += pitch
        arranged.append(sticks)
        top += gap
    return arranged


def _side_by_side(row: QRectF, modules: list[Module], is_mirrored: bool) -> list[Stick]:
    empty_count = sum(module.is_empty for module in modules)
    filled_count = len(modules) - empty_count
    room = row.width() + _STICK_GAP
    empty_width = min(_EMPTY_WIDTH, room / len(modules)) if filled_count else room / empty_count
    left = row.left()
    sticks = []
    for module in modules:
        width = empty_width if module.is_empty else (room - empty_count * empty_width) / filled_count
        sticks.append(
            Stick(QRectF(left, row.top(), width - _STICK_GAP, row.height()), module.place, module, is_mirrored)
        )
        left += width
    return sticks


@dataclass
class Pipes(Part):
    """From each channel to the bus. A pipe's bore is the bus's traffic, since channels are not counted apart."""

    socket: int
    channels: list[tuple[QRectF, bool]]  # each with whether it has a module
    bus: QRectF

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        place = f"socket {self.socket}"
        colour = place_colour(scene, place)
        share = scene.memory_flow(place).share
        widest = min(14.0, 0.55 * self.bus.height() / len(self.channels))
        for index, (channel, is_filled) in enumerate(self.channels):
            to_right = channel.center().x() < self.bus.center().x()
            start = QPointF(channel.right() + 4 if to_right else channel.left() - 4, channel.center().y())
            offset = (index - (len(self.channels) - 1) / 2) * widest * 1.05
            end = QPointF(
                self.bus.center().x() + (-0.3 if to_right else 0.3) * self.bus.width(), self.bus.center().y() + offset
            )
            middle = start.x() + 0.42 * (end.x() - start.x())  # which keeps it clear of the captions
            path = QPainterPath(start)
            path.cubicTo(middle, start.y(), middle, end.y(), end.x(), end.y())
            if not is_filled:
                draw_path(canvas, path, theme.colours.outline, 1, dashes=(3, 3))
                continue
            draw_path(canvas, path, pipe_colour(colour), widest)
            if share:
                draw_path(canvas, path, mixed(theme.colours.card, colour, 0.85), max(1.0, widest * min(1.0, share) - 2))
            canvas.bar(
                QRectF(start.x() - 2, channel.top() + 3, 4, channel.height() - 6), theme.colours.neutral_bar, radius=2
            )
