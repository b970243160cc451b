"""A GPU with its VRAM and its share of the expert cache, and the PCIe lanes that lead to it."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPainterPath

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.telemetry.overview.scene import Card, Scene
from rigtune.widgets.charts.canvas import Canvas, Side
from rigtune.widgets.machine.drawing import (
    Run,
    draw_box,
    draw_inside,
    draw_path,
    draw_ring,
    draw_runs,
    draw_segments,
    gib,
    line_at,
    muted,
    runs_width,
    strong,
)
from rigtune.widgets.machine.map.part import Part
from rigtune.widgets.theme import theme

FULL_HEIGHT = 138
SHORT_HEIGHT = 84
_RING_WIDTH = 300  # of a card, from which it has room for a ring
_PADDING = 12
_LANES_WIDTH = 13


@dataclass
class GpuCard(Part):
    names_its_link: bool  # unless the lanes above it do

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        colours = theme.colours
        card = next(card for card in scene.cards if card.place == self.place)
        is_lost = bool(card.reading and card.reading.lost)
        fill = colours.raised if theme.is_dark else colours.card
        draw_box(canvas, self.area, fill, colours.danger if is_lost else colours.outline)
        is_full = self.area.height() >= FULL_HEIGHT
        inner = self.area.adjusted(_PADDING, 10 if is_full else 6, -_PADDING, -10 if is_full else -6)
        reading = card.reading if not is_lost else None
        has_ring = reading is not None and self.area.width() >= _RING_WIDTH
        if has_ring:
            inner.setRight(self._draw_ring(canvas, card, inner, is_full) - 16)
        layers = f"· layers {format_ids(card.holding.layers)}" if card.holding and card.holding.layers else ""
        title = line_at(inner, 0)
        taken = draw_runs(canvas, title, Run(f"GPU {card.gpu.index}", colours.text, "strong"))
        draw_runs(canvas, title.adjusted(taken + 8, 0, 0, 0), muted(card.name), muted(layers))
        bar = line_at(inner, 28, 27) if is_full else line_at(inner, 23, 20)
        footer = line_at(inner, inner.height() - 20)
        if not reading:
            draw_box(canvas, bar, None, colours.outline, radius=3, dashed=True)
            own = next((node for node in scene.topology.nodes if node.id == card.gpu.memory_node), None)
            texts = ["It has stopped answering", "Lost"] if is_lost else ["No readings"]
            if own and own.memory_bytes and not is_lost:
                texts = [f"{gib(own.memory_bytes)} GiB, as node {own.id}", f"{gib(own.memory_bytes)} GiB"]
            draw_inside(canvas, bar, colours.danger if is_lost else colours.muted, *texts)
            draw_runs(canvas, footer, muted(card.gpu.bus_id), muted(f"· {card.link}" if card.link else ""))
            return
        entries = self._draw_vram(canvas, card, bar)
        if is_full:
            canvas.legend(line_at(inner, 62), entries)
            y = footer.top() - 9
            canvas.line(QPointF(inner.left(), y), QPointF(inner.right(), y), colours.border)
        self._draw_figures(canvas, card, footer, has_ring)

    def _draw_ring(self, canvas: Canvas, card: Card, inner: QRectF, is_full: bool) -> float:
        """Return its left edge."""
        assert card.reading
        share = card.reading.load if card.hit_rate is None else card.hit_rate
        size = inner.height() - (34 if is_full else 18)
        width = max(size, 64)
        column = QRectF(inner.right() - width, inner.top(), width, inner.height())
        ring = QRectF(column.center().x() - size / 2, inner.top() + (6 if is_full else 1), size, size)
        draw_ring(canvas, ring, share, theme.colours.accent if card.hit_rate is not None else theme.colours.strong_bar)
        text = "\N{EN DASH}" if share is None else f"{share:.0%}"
        canvas.text(ring, text, theme.colours.text, "title" if is_full else "small_strong", "centre")
        caption = line_at(column, inner.height() - (20 if is_full else 17))
        canvas.text(caption, "Load" if card.hit_rate is None else "Expert hits", theme.colours.soft, side="centre")
        return column.left()

    def _draw_vram(self, canvas: Canvas, card: Card, bar: QRectF) -> list[tuple[str, str]]:
        """Return the entries of its legend."""
        colours = theme.colours
        assert card.reading
        total_bytes = card.reading.memory_total_bytes
        used_bytes = card.reading.memory_used_bytes
        if not total_bytes or used_bytes is None:
            draw_box(canvas, bar, None, colours.outline, radius=3, dashed=True)
            draw_inside(canvas, bar, colours.muted, "VRAM unavailable")
            return []
        uses = [("VRAM in use", used_bytes, colours.strong_bar)]
        if holding := card.holding:
            uses = [
                ("Dense", holding.weight_bytes, colours.strong_bar),
                ("KV", holding.kv_bytes, colours.neutral_bar),
                ("Expert cache", holding.cache_bytes, colours.accent),
            ]
            uses.append(("", used_bytes - sum(size_bytes for _, size_bytes, _ in uses), colours.outline))
        *places, idle = draw_segments(
            canvas, bar, [(size_bytes / total_bytes, colour) for _, size_bytes, colour in uses]
        )
        for place, (name, size_bytes, _) in zip(places, uses, strict=True):
            if name:
                draw_inside(canvas, place, colours.on_accent, f"{gib(size_bytes)} GiB")
        idle_gib = gib(card.idle_bytes or 0)
        draw_inside(canvas, idle, colours.soft, f"{idle_gib} GiB idle", f"{idle_gib} idle")
        return [(f"{name} {gib(size_bytes)}", colour) for name, size_bytes, colour in uses if name and size_bytes]

    def _draw_figures(self, canvas: Canvas, card: Card, line: QRectF, has_ring: bool) -> None:
        assert card.reading
        figures = []
        if card.hit_rate is not None and not has_ring:
            figures.append([muted("Hits"), strong(f"{card.hit_rate:.0%}")])
        if card.reading.load is not None and not (has_ring and card.hit_rate is None):
            figures.append([muted("Load"), strong(f"{card.reading.load:.0%}")])
        if self.names_its_link:
            traffic = "" if card.flow.bytes_per_second is None else f"{card.flow.text} GB/s"
            figures.append([muted(card.link or "PCIe"), strong(traffic)])
        if card.reading.watts:
            figures.append([muted("Power"), strong(f"{card.reading.watts:.0f} W")])
        if card.reading.celsius:
            figures.append([muted("Core"), strong(f"{card.reading.celsius:.0f} °C")])
        while figures and sum(runs_width(runs) + 10 for runs in figures) - 10 > line.width():
            figures.pop()
        spare = line.width() - sum(map(runs_width, figures))
        gap = min(40.0, spare / max(1, len(figures) - 1))
        for runs in figures:
            line.setLeft(line.left() + draw_runs(canvas, line.adjusted(0, 0, 1, 0), *runs) + gap)


@dataclass
class Lanes(Part):
    """From a socket down to its GPUs, with their traffic beside it."""

    socket: int
    x: float
    rail: QRectF  # along the tops of the cards
    side: Side  # of the words

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        colours = theme.colours
        cards = scene.cards_of(self.socket)
        canvas.bar(
            QRectF(self.x - _LANES_WIDTH / 2, self.area.top(), _LANES_WIDTH, self.area.height()),
            colours.track,
            radius=0,
        )
        canvas.bar(self.rail, colours.neutral_bar, radius=2)
        rates = [card.flow.bytes_per_second for card in cards if card.flow.bytes_per_second is not None]
        work = scene.sample.gpu_work
        if not rates and work and work.pcie_bytes_per_s is not None and len(cards) == len(scene.cards):
            rates = [work.pcie_bytes_per_s]  # the engine counts all cards together
        ceiling = sum(card.flow.ceiling_bytes_per_second or 0 for card in cards)
        if rates:
            share = min(1.0, sum(rates) / ceiling) if ceiling else 0.0
            path = QPainterPath(QPointF(self.x, self.area.top()))
            path.lineTo(self.x, self.rail.top())
            draw_path(canvas, path, colours.accent, max(1.5, share * _LANES_WIDTH))
        words = QRectF(self.area)
        if self.side == "left":
            words.setLeft(self.x + _LANES_WIDTH)
        else:
            words.setRight(self.x - _LANES_WIDTH)
        lines = [muted((cards[0].link if len(cards) == 1 else None) or "PCIe")]
        if rates:
            lines.append(strong(f"{sum(rates) / 1e9:.1f} GB/s"))
        if rates and ceiling and self.area.height() >= 70:
            lines.append(muted(f"of ≈ {ceiling / 1e9:.0f}"))
        for index, run in enumerate(lines):
            top = self.area.height() / 2 + 17 * (index - len(lines) / 2)
            draw_runs(canvas, line_at(words, top, 17), run, side=self.side)
