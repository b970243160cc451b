"""Layers on devices: a column for each layer, a row for each part of it, and a colour for each device."""

from PySide6.QtCore import QRectF

from rigtune.engine.base.units import format_bytes
from rigtune.engine.tuning.llama.findings import CPU, DeviceUse, LayerRun, Layout, PartKind
from rigtune.widgets.charts.canvas import LINE_HEIGHT, Canvas, Painted, round_ticks
from rigtune.widgets.theme import mixed, theme

_PARTS: dict[PartKind, str] = {
    "dense": "Attention, dense",
    "gate": "Experts' gate",
    "up": "Experts' up",
    "gate_up": "Experts' gate, up",
    "down": "Experts' down",
}
_NAMES_WIDTH = 112
_ROW_HEIGHT = 19
_AXIS_HEIGHT = 24
_DEVICE_HEIGHT = 19


class LayoutPicture(Painted):
    def __init__(self, name: str, layout: Layout) -> None:
        super().__init__(name)
        self._layout = layout
        used = {part.kind for run in layout.layers for part in run.parts}
        self._kinds = [kind for kind in _PARTS if kind in used]
        self.setFixedHeight(len(self._kinds) * _ROW_HEIGHT + _AXIS_HEIGHT + len(layout.devices) * _DEVICE_HEIGHT)
        self.setAccessibleDescription("; ".join(map(self._describe, layout.devices)))

    def draw(self, canvas: Canvas) -> None:
        layer_width = (self.width() - _NAMES_WIDTH) / max(1, self._layout.layer_count)
        for line, kind in enumerate(self._kinds):
            top = line * _ROW_HEIGHT
            canvas.text(QRectF(0, top, _NAMES_WIDTH, _ROW_HEIGHT - 2), _PARTS[kind], theme.colours.muted)
            for run in self._layout.layers:
                area = QRectF(_NAMES_WIDTH + run.first * layer_width, top, run.count * layer_width, _ROW_HEIGHT - 2)
                self._draw_run(canvas, run, kind, area)
        top = len(self._kinds) * _ROW_HEIGHT
        canvas.text(QRectF(0, top, _NAMES_WIDTH, LINE_HEIGHT), "Layer", theme.colours.muted)
        for tick in round_ticks(self._layout.layer_count - 1, 8):
            if tick.is_integer():
                place = QRectF(_NAMES_WIDTH + tick * layer_width, top, 30, LINE_HEIGHT)
                canvas.text(place, f"{tick:g}", theme.colours.muted)
        for line, device in enumerate(self._layout.devices):
            place = QRectF(0, top + _AXIS_HEIGHT + line * _DEVICE_HEIGHT, self.width(), _DEVICE_HEIGHT)
            canvas.legend(place, [(self._describe(device), self._colour(device.name))])

    def _draw_run(self, canvas: Canvas, run: LayerRun, kind: PartKind, area: QRectF) -> None:
        """A part that a pattern divides between devices is drawn in bands."""
        parts = [part for part in run.parts if part.kind == kind]
        total_bytes = sum(part.size_bytes for part in parts) or 1
        layer_width = area.width() / run.count
        gap = 1 if layer_width > 4 else 0
        top = area.top()
        for part in parts:
            height = area.height() * part.size_bytes / total_bytes
            for layer in range(run.count):
                cell = QRectF(area.left() + layer * layer_width, top, layer_width - gap, height)
                canvas.bar(cell, self._colour(part.device), radius=gap)
            top += height
        layers = f"Layers {run.first}-{run.first + run.count - 1}" if run.count > 1 else f"Layer {run.first}"
        places = ", ".join(f"{format_bytes(part.size_bytes)} on {part.device}" for part in parts)
        canvas.tip(area, f"{layers}, {_PARTS[kind].lower()}: {places or 'none'}")

    def _colour(self, device: str) -> str:
        """GPUs are greens, as everywhere."""
        colours = theme.colours
        gpus = [each.name for each in self._layout.devices if each.name != CPU]
        if device not in gpus:
            return mixed(colours.card, colours.neutral_bar, 0.6).name()
        index = gpus.index(device)
        towards = colours.card if index % 2 else colours.text
        return mixed(colours.accent, towards, min(0.75, 0.45 * ((index + 1) // 2) ** 0.5)).name()

    def _describe(self, device: DeviceUse) -> str:
        facts = [f"{format_bytes(device.weight_bytes)} of weights"]
        if device.used_bytes is not None:
            sign = "" if device.source == "load log" else "≈ "
            room = f" of {format_bytes(device.free_bytes)} free" if device.free_bytes else " in all"
            facts.append(f"{sign}{format_bytes(device.used_bytes)}{room}")
        share = self._layout.expert_shares().get(device.name)
        if share:
            facts.append(f"{share:.0%} of the experts")
        return f"{' '.join(filter(None, [device.name, device.label]))}: {', '.join(facts)}"
