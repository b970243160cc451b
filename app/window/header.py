"""The strip above every page: the menus, the model, what is going on, and the machine."""

import re
from collections import Counter
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QMenuBar, QSizePolicy

from rigtune.app.window.model_picker import ModelPicker
from rigtune.app.window.page import Context
from rigtune.engine.base.units import format_bytes
from rigtune.widgets.parts.badges import Icon
from rigtune.widgets.parts.layouts import row
from rigtune.widgets.parts.text import ElidedLabel, label, plain_tooltip
from rigtune.widgets.theme import theme

if TYPE_CHECKING:
    from rigtune.engine.machine.topology import Topology

_HEIGHT = 51
_FILLER = re.compile(r"\((?:R|TM)\)|@.*|\d+-Cores?|\b(?:CPU|Processor|NVIDIA|GeForce)\b", re.IGNORECASE)


class Header(QFrame):
    def __init__(self, context: Context, picker: ModelPicker, menus: QMenuBar) -> None:
        super().__init__()
        self._context = context
        self._lamp = Icon("circle-fill", "accent", 9)
        self.activity = ElidedLabel(style="small", tone="soft")
        self.machine = ElidedLabel(style="small", tone="muted")
        self.machine.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.machine.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        menus.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        activity = row(self._lamp, self.activity, spacing=6)
        content = row(label("Rigtune", "heading"), picker, activity, (self.machine, 1), menus, spacing=16)
        content.setContentsMargins(theme.space.padding, 0, theme.space.near, 0)
        self.setLayout(content)
        self.setFixedHeight(_HEIGHT)
        context.host.changed.connect(self._show_activity)
        context.state.activity.subscribe(lambda _: self._show_activity())
        context.state.time_left.subscribe(lambda _: self._show_activity())
        context.state.topology.subscribe(self._show_machine)

    def _show_activity(self) -> None:
        jobs = self._context.host.exclusive_jobs
        state = self._context.state
        parts = [jobs[0].command.title, state.time_left.value] if jobs else [state.activity.value]
        text = " · ".join(filter(None, parts))
        self.activity.setText(text)
        self._lamp.setVisible(bool(text))

    def _show_machine(self, topology: "Topology | None") -> None:
        parts = [self._context.host.name, *(_parts_of(topology) if topology else [])]
        self.machine.setText("  ·  ".join(filter(None, parts)))
        self.machine.setToolTip(plain_tooltip(topology.describe() if topology else ""))


def _parts_of(topology: "Topology") -> list[str]:
    memory_bytes = sum(node.memory_bytes or 0 for node in topology.host_nodes)
    gpus = Counter(gpu.name or "GPU" for gpu in topology.gpus)
    return [
        _times(len(topology.packages), topology.cpu_name or "CPU"),
        format_bytes(memory_bytes) if memory_bytes else "",
        *(_times(count, name) for name, count in gpus.items()),
    ]


def _times(count: int, name: str) -> str:
    short_name = " ".join(_FILLER.sub("", name).split()) or name
    return f"{count} \N{MULTIPLICATION SIGN} {short_name}" if count > 1 else short_name
