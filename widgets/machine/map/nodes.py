"""A node's memory: how much of it the model takes, and in a socket of several nodes, its own traffic."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF

from rigtune.engine.machine.topology import Node
from rigtune.engine.telemetry.overview.scene import MemoryUse, Scene
from rigtune.widgets.charts.canvas import Canvas, text_width
from rigtune.widgets.machine.drawing import (
    BADGE_SIZE,
    Run,
    draw_box,
    draw_runs,
    draw_segments,
    gib,
    line_at,
    muted,
    place_colour,
    strong,
)
from rigtune.widgets.machine.map.part import BADGE_PITCH, Part
from rigtune.widgets.theme import theme

FULL_HEIGHT = 64  # with a legend
SHORT_HEIGHT = 32
TRAFFIC_HEIGHT = 25


@dataclass
class NodeMemory(Part):
    node: Node
    is_named: bool  # unless the panel around it is
    _title_width: float = 0

    def badge_at(self, earlier: int) -> QPointF:
        return self.area.topLeft() + QPointF(self._title_width + BADGE_SIZE / 2 + 7 + earlier * BADGE_PITCH, 9)

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        colours = theme.colours
        colour = place_colour(scene, self.place)
        use = scene.memory_use(self.node)
        title = Run("Model in RAM" if use.model_bytes else "Memory in use", colours.soft)
        if self.is_named:
            is_usable = self.node.id in scene.topology.allowed_memory_nodes
            title = Run(f"Node {self.node.id}", colour if is_usable else colours.muted, "small_strong")
        line = line_at(self.area, 0)
        self._title_width = draw_runs(canvas, line, title)
        line.setLeft(line.left() + self._title_width + BADGE_SIZE + 10)
        draw_runs(canvas, line, *self._figures(scene, use), side="right")
        has_legend = not self.is_named and self.area.height() >= FULL_HEIGHT
        bar = line_at(self.area, 23, 16) if has_legend else line_at(self.area, 21, 8)
        if not use.total_bytes or (use.other_bytes is None and not use.model_bytes):
            draw_box(canvas, bar, None, colours.outline, radius=3, dashed=True)
            return
        shares = [(use.model_bytes / use.total_bytes, colour)]
        shares.append(((use.other_bytes or 0) / use.total_bytes, colours.neutral_bar))
        draw_segments(canvas, bar, shares)
        if has_legend:
            self._draw_legend(canvas, use, colour)

    def _figures(self, scene: Scene, use: MemoryUse) -> list[Run]:
        if use.total_bytes is None:
            return [muted("size unread")]
        if not use.total_bytes:
            return [muted("no memory")]
        if use.model_bytes:
            whole = "weights" if scene.sample.weight_bytes else "process"
            share = f"{scene.model_share([self.node.id]):.0%} of the {whole}"
            return [strong(f"{gib(use.model_bytes)} GiB"), muted(share if len(scene.topology.nodes) > 1 else "")]
        if use.other_bytes is None:
            return [strong(f"{gib(use.total_bytes)} GiB")]
        return [strong(f"{gib(use.other_bytes)}"), muted(f"of {gib(use.total_bytes)} GiB")]

    def _draw_legend(self, canvas: Canvas, use: MemoryUse, colour: str) -> None:
        line = line_at(self.area, 45)
        if use.other_bytes is not None and use.total_bytes:
            free = f"{gib(max(0, use.total_bytes - use.model_bytes - use.other_bytes))} GiB free"
            canvas.text(line, free, theme.colours.muted, side="right")
            line.setRight(line.right() - text_width(free) - 8)
        entries = [("Model", colour)] if use.model_bytes else []
        if use.other_bytes is not None:
            entries.append((f"Other {gib(use.other_bytes)}" if entries else "Programs", theme.colours.neutral_bar))
        canvas.legend(line, entries)


@dataclass
class NodeTraffic(Part):
    node: Node

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        place = f"node {self.node.id}"
        flow = scene.memory_flow(place)
        ceiling = f"{flow.ceiling_bytes_per_second / 1e9:.1f} GB/s" if flow.ceiling_bytes_per_second else ""
        figures = [strong(flow.text), muted(f"of {ceiling}" if ceiling else "GB/s")]
        if flow.bytes_per_second is None:
            figures = [strong(ceiling or flow.text)]
        line = line_at(self.area, 0, 16)
        taken = draw_runs(canvas, line, muted("Ceiling" if flow.bytes_per_second is None else "Reads"))
        draw_runs(canvas, line.adjusted(taken + 6, 0, 0, 0), *figures, side="right")
        if flow.share is not None:
            draw_segments(canvas, line_at(self.area, 18, 4), [(flow.share, place_colour(scene, place))])
