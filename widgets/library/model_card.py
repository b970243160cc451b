"""The selected model: its speed, what sets it, and what other hardware would buy."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF, Qt

from rigtune.engine.base.units import counted
from rigtune.engine.library.entries import Entry
from rigtune.engine.tuning.prediction.findings import Prediction, Upgrade
from rigtune.widgets.charts.canvas import Canvas, Painted, format_speed, text_width
from rigtune.widgets.library import wording
from rigtune.widgets.parts.badges import Badge, Mark
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import STRETCH, column, holder, row
from rigtune.widgets.parts.text import ElidedLabel, label, paragraph, restyle
from rigtune.widgets.theme import Tone, theme


@dataclass(frozen=True)
class Fact:
    name: str
    value: str
    tip: str = ""
    tone: Tone = "text"


class Facts(Painted):
    """Names at the left and values at the right."""

    def __init__(self, name: str, line_height: int, ruled: bool) -> None:
        super().__init__(name)
        self.facts: list[Fact] = []
        self._line_height = line_height
        self._is_ruled = ruled

    def show_facts(self, facts: list[Fact]) -> None:
        self.facts = facts
        self.setFixedHeight(self._line_height * len(facts))
        self.setVisible(bool(facts))
        self.setAccessibleDescription("\n".join(f"{fact.name}: {fact.value}. {fact.tip}" for fact in facts))
        self.update()

    def draw(self, canvas: Canvas) -> None:
        for number, fact in enumerate(self.facts):
            line = QRectF(0, number * self._line_height, self.width(), self._line_height)
            if self._is_ruled:
                canvas.line(line.topLeft() + QPointF(0, 0.5), line.topRight() + QPointF(0, 0.5), theme.colours.border)
            value_width = min(text_width(fact.value, "small_strong"), 0.75 * line.width())
            canvas.text(line.adjusted(0, 0, -value_width - 8, 0), fact.name, theme.colours.soft)
            value = line.adjusted(line.width() - value_width, 0, 0, 0)
            canvas.text(value, fact.value, theme.colour(fact.tone).name(), "small_strong", "right")
            canvas.tip(line, f"{fact.name}: {fact.value}\n{fact.tip}".strip())


class ModelCard(Card):
    """The page gives its buttons their work."""

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("The selected model")
        self.name = ElidedLabel(style="heading")
        self.figure = label(style="figure")
        self.mark = Mark()
        self.facts = Facts("What sets its speed", 25, ruled=True)
        self.upgrades = Facts("Upgrades", 20, ruled=False)
        self.note = paragraph(style="small")
        self.serve_button = button("Serve", kind="primary", icon="play-fill")
        self.tune_button = button("Tune", kind="primary")
        self.download_button = button("Download", kind="primary", icon="download-simple")
        self.retune_button = button("Tune again")
        self.untuned_button = button("Serve untuned")
        self.anyway_button = button("Try anyway", tip="Opens the tuner's set-up, which itemises the memory")
        self.forget_button = button("Forget this folder")
        self._quant = label(style="code", tone="soft")
        self._shape = ElidedLabel(style="small", tone="muted")
        self._unit = label("tokens/s", tone="soft")
        self._badge = Badge()
        self._upgrades_title = label("What an upgrade would buy, estimated", "small", "muted")

        marks = column(STRETCH, row(STRETCH, self._badge), row(STRETCH, self.mark), STRETCH, spacing=2)
        figure = row(self.figure, self._unit, STRETCH, marks)
        figure.setAlignment(self._unit, Qt.AlignmentFlag.AlignVCenter)
        self._unit.setContentsMargins(0, 11, 0, 0)
        self._speed = holder(figure)
        self._speed.setFixedHeight(44)
        mains = (self.serve_button, self.tune_button, self.download_button)
        others = (self.retune_button, self.untuned_button, self.anyway_button, self.forget_button)
        for each in (*mains, *others):
            each.setMinimumHeight(32)
        self.body.setSpacing(6)
        self.body.addLayout(column(row((self.name, 1), self._quant), self._shape, spacing=2))
        self.body.addWidget(self._speed)
        self.body.addWidget(self.facts)
        self.body.addWidget(self.note)
        self.body.addLayout(row(*((each, 1) for each in (*mains, *others))))
        self._upgrading = holder(column(self._upgrades_title, self.upgrades, spacing=2))
        self._upgrading.setContentsMargins(0, 6, 0, 0)
        self.body.addWidget(self._upgrading)
        self.body.addStretch(1)

    def show_entry(self, entry: Entry, is_downloading: bool, is_remembered_folder: bool) -> None:
        prediction = None if entry.error else entry.prediction
        is_short = wording.is_short(entry)
        self.name.setText(entry.model)
        self._quant.setText(entry.quant)
        self._shape.setText(_shape(entry))
        self._speed.setVisible(prediction is not None)
        if prediction:
            self._show_speed(entry, prediction)
        self.facts.show_facts(_facts(entry, prediction) if prediction else [])
        upgrades = [each for each in prediction.upgrades if each.decode_tps] if prediction and not is_short else []
        self.upgrades.show_facts([_upgrade(upgrade) for upgrade in upgrades])
        self._upgrading.setVisible(bool(upgrades))
        note = _note(entry)
        self.note.setText(note)
        self.note.setVisible(bool(note))
        restyle(self.note, "tone", "warning" if entry.error else "soft")

        is_here = prediction is not None and (entry.source != "hub" or entry.local_path is not None)
        is_untuned = is_here and not entry.tuned
        self.serve_button.setVisible(is_here and entry.tuned)
        self.retune_button.setVisible(is_here and entry.tuned)
        self.tune_button.setVisible(is_untuned and not is_short)
        self.untuned_button.setVisible(is_untuned and not is_short and not entry.unsupported_reason)
        self.anyway_button.setVisible(is_untuned and is_short)
        self.download_button.setVisible(entry.source == "hub" and not entry.local_path and not is_downloading)
        self.forget_button.setVisible(is_remembered_folder)

    def _show_speed(self, entry: Entry, prediction: Prediction) -> None:
        is_known = bool(entry.decode_tps) and not wording.is_short(entry)
        self.figure.setText(wording.speed(entry) if is_known else "\N{EN DASH}")
        self._unit.setVisible(is_known)
        if entry.measured:
            self.mark.show_basis("measured", f"When it was tuned, at a depth of {entry.measured.depth:,} tokens.")
        elif is_known:
            self.mark.show_basis("estimated", "\n".join(prediction.basis))
        else:
            self.mark.show_basis("unavailable", entry.unavailable or "It would be read from the disk for each token.")
        self._badge.setVisible(entry.tuned or entry.fits is False)
        if entry.fits is False:
            self._badge.show_text(wording.shortfall(entry), "warning", "warning")
        elif entry.measured:
            gain = f", {entry.measured.gain:+.0%}" if entry.measured.gain else ""
            self._badge.show_text(f"Tuned{gain}", "accent", "check")


def _note(entry: Entry) -> str:
    if entry.error:
        return entry.error
    if wording.is_short(entry):
        return "Choose a smaller quant, or a shorter context. llama.cpp can read what does not fit from disk, slowly."
    if entry.prediction and entry.prediction.bytes_per_second is None:
        return "To predict its speed, use Measure this machine, above."
    return entry.unavailable or ("Only llama.cpp can run it." if entry.unsupported_reason else "")


def _shape(entry: Entry) -> str:
    if not entry.shape or not entry.shape.layers:
        return entry.where
    experts = f"{entry.shape.experts_used} of {entry.shape.experts} experts a token" if entry.shape.experts else "dense"
    return f"{counted(entry.shape.layers, 'layer')} · {experts} · {entry.architecture}"


def _facts(entry: Entry, prediction: Prediction) -> list[Fact]:
    memory = prediction.memory
    context = prediction.settings.context or 0
    kv = wording.short_size(memory.kv_bytes + memory.gpus.kv_bytes)
    needs = f"With {context:,} tokens of context, whose KV cache takes {kv}."
    facts = [Fact("RAM needed", f"≈ {wording.short_size(memory.total_bytes)}", needs)]
    if memory.gpus.total_bytes:
        held = f"{memory.gpus.layers} layers, and {wording.short_size(memory.gpus.expert_cache_bytes)} of experts."
        sizes = f"≈ {wording.short_size(memory.total_bytes)} + {wording.short_size(memory.gpus.total_bytes)}"
        facts = [Fact("RAM + VRAM needed", sizes, f"{needs} The GPUs hold {held}")]
    if wording.is_short(entry):
        installed = sum(node.capacity_bytes or 0 for node in memory.nodes)
        kept = "The system keeps a little of it, and a cgroup may allow less."
        return [
            *facts,
            Fact("Of which KV cache", f"≈ {kv}", needs),
            Fact("Installed", wording.short_size(installed), kept),
        ]
    if entry.measured and entry.measured.prompt_tps:
        facts.insert(0, Fact("Prompt", f"{format_speed(entry.measured.prompt_tps)} tokens/s", "Measured."))
    elif prediction.prompt_tps:
        facts.insert(0, Fact("Prompt", f"{wording.estimated(prediction.prompt_tps)} tokens/s", "Estimated."))
    if prediction.host_bytes_per_token:
        hits = prediction.expert_hit_rate
        name = f"A token reads, after {hits:.0%} hits" if hits else "A token reads from RAM"
        tip = "An expert cache hits at least as often as its share of the experts." if hits else ""
        facts.append(Fact(name, f"≈ {wording.short_size(prediction.host_bytes_per_token)}", tip))
    if prediction.limit_decode_tps and prediction.bytes_per_second:
        rate = f" at {prediction.bytes_per_second / 1e9:.0f} GB/s" if prediction.host_bytes_per_token else ""
        limit = f"{wording.estimated(prediction.limit_decode_tps)} tokens/s"
        facts.append(Fact(f"Memory limit{rate}", limit, "If reading memory were all that a token took."))
    if entry.measured:
        facts.append(Fact("Profile", entry.measured.settings, f"For {entry.measured.backend}."))
    return facts


def _upgrade(upgrade: Upgrade) -> Fact:
    assert upgrade.decode_tps and upgrade.gain is not None
    tip = f"{wording.estimated(upgrade.decode_tps)} tokens/s. {upgrade.note}"
    return Fact(upgrade.change, f"≈ {upgrade.gain:+.0%}", tip, "accent" if upgrade.gain >= 0.1 else "soft")
