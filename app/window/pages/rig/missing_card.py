"""Which readings this machine does not give, and what would bring them."""

from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.widgets.parts.badges import Icon
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import STRETCH, row
from rigtune.widgets.parts.text import ElidedLabel, paragraph

_READINGS = {
    "bandwidth": "memory traffic",
    "dimms": "DIMM temperatures",
    "cache_hit_rate": "L3 hits",
    "gpus": "GPUs",
    "clocks": "clocks",
    "pages": "the process's pages",
}


class MissingCard(Card):
    def __init__(self) -> None:
        super().__init__(look="dashed")
        self.text = paragraph(style="small")
        self.why_button = button("Why?", None, "link", tip="The reason and the remedy for each")
        self.unlock_button = button("Unlock…", icon="lock-simple", tip="Read them as root. Asks for your password.")
        self.example_button = button("See an example rig", icon="play-circle", tip="A made-up rig that has them all")
        self.body.setContentsMargins(14, 10, 10, 12)
        self.body.setSpacing(6)
        self.body.addLayout(row(Icon("lock-simple"), (ElidedLabel("Not read here", "strong"), 1), self.why_button))
        self.body.addWidget(self.text)
        self.body.addLayout(row(self.unlock_button, self.example_button, STRETCH, spacing=6))
        self.hide()

    def show_scene(self, scene: Scene) -> None:
        unavailable = scene.sample.unavailable
        names = [name for panel, name in _READINGS.items() if panel in unavailable]
        actions = [why.action for why in unavailable.values()]
        actions += [check.action for check in scene.diagnosis.unchecked] if scene.diagnosis else []
        is_locked = scene.origin == "live" and "unlock" in actions
        text = ", ".join(names) or "the firmware's list of memory slots"
        self.text.setText(f"{text[0].upper()}{text[1:]}.")
        self.unlock_button.setVisible(is_locked)
        self.example_button.setText("An example" if is_locked else "See an example rig")
        self.setVisible(bool(names) or is_locked)
