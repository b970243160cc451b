"""A bar for each of the machine's memories, filled as far as a model would fill it."""

from dataclasses import dataclass

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainterPath

from rigtune.engine.tuning.prediction.findings import Memory, NodeUse
from rigtune.widgets.charts.canvas import Canvas, text_width
from rigtune.widgets.library.wording import gibibytes
from rigtune.widgets.theme import mixed, theme

_LEAST_NODE_WIDTH = 64
_LEAST_VRAM_WIDTH = 70
_GAP = 6
_EXCESS_WIDTH = 8
_LEAST_FILL = 3


@dataclass(frozen=True)
class Pool:
    """A column: the GPUs together, a node, or many nodes folded into one."""

    left: float
    width: float
    nodes: range  # places in the list of nodes; empty for the GPUs


def pools_of(memory: Memory, left: float, width: float) -> list[Pool]:
    pools = []
    if vram_bytes := memory.gpus.capacity_bytes:
        host_bytes = sum(node.capacity_bytes or 0 for node in memory.nodes)
        vram_width = min(width / 2, max(_LEAST_VRAM_WIDTH, width * vram_bytes / (vram_bytes + host_bytes)))
        pools.append(Pool(left, vram_width, range(0)))
        left += vram_width + _GAP
        width -= vram_width + _GAP
    count = len(memory.nodes)
    if not count or width / count < _LEAST_NODE_WIDTH:
        return [*pools, Pool(left, width, range(count))]
    step = (width + _GAP) / count
    return pools + [Pool(left + index * step, step - _GAP, range(index, index + 1)) for index in range(count)]


def draw_titles(canvas: Canvas, pools: list[Pool], memory: Memory, top: float, height: float) -> None:
    colours = theme.colours
    for pool in pools:
        nodes = [memory.nodes[index] for index in pool.nodes]
        capacity_bytes = sum(node.capacity_bytes or 0 for node in nodes)
        if not nodes:
            title = "VRAM"
            colour = colours.accent
            capacity_bytes = memory.gpus.capacity_bytes
        elif len(nodes) > 1:
            title = f"{len(nodes)} nodes"
            colour = colours.soft
        else:
            title = f"Node {nodes[0].node}" if len(memory.nodes) > 1 else "Memory"
            colour = colours.node(pool.nodes[0])
        area = QRectF(pool.left, top, pool.width, height)
        canvas.text(area, title, colour, "small_strong")
        rest = area.adjusted(text_width(title, "small_strong") + 6, 0, 0, 0)
        sizes = [f"{gibibytes(capacity_bytes)} GiB", gibibytes(capacity_bytes)] if capacity_bytes else []
        canvas.text(rest, next((size for size in sizes if text_width(size) <= rest.width()), ""), colours.muted)


def draw_fit(canvas: Canvas, pools: list[Pool], memory: Memory, top: float, height: float, track: str) -> None:
    for pool in pools:
        area = QRectF(pool.left, top, pool.width, height)
        if pool.nodes:
            _draw_nodes(canvas, area, memory, pool.nodes, track)
        else:
            gpus = memory.gpus
            colours = theme.colours
            sizes = (gpus.dense_bytes, gpus.kv_bytes, gpus.expert_cache_bytes)
            parts = list(zip(sizes, (colours.strong_bar, colours.neutral_bar, colours.accent), strict=True))
            _draw_parts(canvas, area, parts, gpus.capacity_bytes, track, is_dimmed=not memory.fits)


def _draw_nodes(canvas: Canvas, area: QRectF, memory: Memory, places: range, track: str) -> None:
    colours = theme.colours
    nodes: list[NodeUse] = [memory.nodes[index] for index in places]
    needed_bytes = sum(node.needed_bytes for node in nodes)
    capacity_bytes = sum(node.capacity_bytes or 0 for node in nodes) or needed_bytes
    kv_share = memory.kv_bytes / max(1, memory.total_bytes)
    parts = [(round(memory.nodes[index].needed_bytes * (1 - kv_share)), colours.node(index)) for index in places]
    parts.append((round(needed_bytes * kv_share), colours.neutral_bar))
    if needed_bytes and not memory.fits:
        excess = QRectF(area.right() - _EXCESS_WIDTH, area.top(), _EXCESS_WIDTH, area.height())
        canvas.bar(excess, colours.warning)
        area = area.adjusted(0, 0, -_EXCESS_WIDTH - 1, 0)
    filled = _draw_parts(canvas, area, parts, capacity_bytes, track, is_dimmed=not memory.fits)
    if not needed_bytes:
        return
    size = gibibytes(max(needed_bytes, 2**30 / 10))
    texts = [f"{size} mirrored", size] if memory.mirrored else [size]
    first_width = filled * parts[0][0] / needed_bytes if memory.fits else filled
    inside = next((text for text in texts if text_width(text, "small_strong") + 9 <= first_width), None)
    if inside:
        canvas.text(
            area.adjusted(6, 0, 0, 0), inside, colours.on_accent if memory.fits else colours.text, "small_strong"
        )
    elif text_width(size, "small_strong") + 8 <= area.width() - filled:
        canvas.text(area.adjusted(filled + 5, 0, 0, 0), size, colours.soft, "small_strong")


def _draw_parts(
    canvas: Canvas, area: QRectF, parts: list[tuple[int, str]], capacity_bytes: int, track: str, is_dimmed: bool
) -> float:
    """Return the width that they fill."""
    canvas.bar(area, track)
    scale = area.width() / max(1, capacity_bytes, sum(size for size, _ in parts))
    outline = QPainterPath()
    outline.addRoundedRect(area, 3, 3)
    canvas.painter.save()
    canvas.painter.setClipPath(outline)
    filled = 0.0
    for size_bytes, colour in parts:
        width = size_bytes * scale
        if size_bytes and not filled:
            width = max(width, _LEAST_FILL)
        shade = mixed(theme.colours.card, colour, 0.35 if is_dimmed else 1)
        gap = 1 if width > _LEAST_FILL else 0
        canvas.bar(QRectF(area.left() + filled, area.top(), width - gap, area.height()), shade, radius=0)
        filled += width
    canvas.painter.restore()
    return filled
