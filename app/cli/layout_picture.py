"""Draws which device holds each layer, in text."""

import shutil
import sys
from collections import defaultdict

from rigtune.app.cli.output import table_lines
from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.units import ceil_div, format_bytes
from rigtune.engine.tuning.llama.findings import DeviceUse, Layout, Part
from rigtune.engine.tuning.results import Outcome

_BLOCKS = " ▁▂▃▄▅▆▇█"
_PLAIN_BLOCKS = " .:-=+*%#"
_TICK_LAYERS = 10
_SOURCES = {
    "load log": "measured",
    "fit tool": "estimated by the build",
    "corrected formula": "estimated from trials",
    "formula": "estimated",
}


def outcome_lines(outcome: Outcome) -> list[str]:
    layouts = {"The baseline's layers": outcome.baseline_layout}
    if outcome.best_layout != outcome.baseline_layout:
        layouts["The winner's layers" if outcome.verdict == "faster" else "The best's layers"] = outcome.best_layout
    lines = []
    for title, layout in layouts.items():
        if layout:
            lines += [*layout_lines(title, layout), ""]
    return lines


def layout_lines(title: str, layout: Layout) -> list[str]:
    """A row for each device, and a column for each layer, as tall as the share of its weights that the device has."""
    columns = [run.parts for run in layout.layers for _ in range(run.count)]
    name_width = max(len(device.name) for device in layout.devices)
    room = shutil.get_terminal_size().columns - name_width - len("     out")
    width = max(_TICK_LAYERS, room - room % _TICK_LAYERS)
    lines = [f"{title} (estimated):" if layout.is_estimate else f"{title}:"]
    for band in range(ceil_div(len(columns), width)):
        layers = range(band * width, min(len(columns), (band + 1) * width))
        has_output = layers.stop == len(columns)
        ticks = "".join(f"{layer:<{_TICK_LAYERS}}" for layer in layers[::_TICK_LAYERS]).rstrip()
        rows = [("", ticks, "out" if has_output else "")]
        for device in layout.devices:
            bars = "".join(_bar(columns[layer], device.name) for layer in layers)
            rows.append((device.name, bars, _bar(layout.output, device.name) if has_output else ""))
        lines += ["  " + line for line in table_lines(rows)]
    holdings = table_lines((device.name, _memory(device), _experts(layout, device)) for device in layout.devices)
    return lines + ["  " + line for line in holdings]


def _bar(parts: list[Part], device: str) -> str:
    blocks = _BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else _PLAIN_BLOCKS
    own_bytes = sum(part.size_bytes for part in parts if part.device == device)
    all_bytes = sum(part.size_bytes for part in parts)
    if own_bytes == 0:
        return blocks[0]
    if own_bytes == all_bytes:
        return blocks[-1]
    return blocks[1 + (len(blocks) - 2) * own_bytes // all_bytes]


def _memory(device: DeviceUse) -> str:
    if device.used_bytes is None or device.free_bytes is None or device.source is None:
        return f"{format_bytes(device.weight_bytes)} of weights"
    return f"{format_bytes(device.used_bytes)} of {format_bytes(device.free_bytes)}, {_SOURCES[device.source]}"


def _experts(layout: Layout, device: DeviceUse) -> str:
    layers_of: dict[str, list[int]] = defaultdict(list)
    for run in layout.layers:
        kinds = {part.kind for part in run.parts if part.kind != "dense"}
        own = [part.kind for part in run.parts if part.kind != "dense" and part.device == device.name]
        if own:
            what = "experts" if set(own) == kinds else " and ".join(own)
            layers_of[what] += range(run.first, run.first + run.count)
    phrases = [f"{what} of {format_ids(layers)}" for what, layers in layers_of.items()]
    return "; ".join(filter(None, [device.label, *phrases]))
