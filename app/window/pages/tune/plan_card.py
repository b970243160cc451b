"""What a run would try, how long it would take, and the memory that it needs."""

from PySide6.QtWidgets import QWidget

from rigtune.app.window.pages.tune.wording import STAGE_PURPOSES, duration, stage_name
from rigtune.engine.base.units import format_bytes
from rigtune.engine.tuning.results import TuningPlan
from rigtune.engine.tuning.stages import TrialStage
from rigtune.widgets.parts.badges import Badge, Mark
from rigtune.widgets.parts.cards import Card, Stat
from rigtune.widgets.parts.layouts import Rule, clear, column, row
from rigtune.widgets.parts.text import ElidedLabel, label, paragraph
from rigtune.widgets.theme import theme


class PlanCard(Card):
    def __init__(self, check: QWidget) -> None:
        super().__init__("The plan", "", check, Mark("estimated", "From the model's header and this machine's layout."))
        self.body.setSpacing(theme.space.gap)
        self.candidates = Stat("Candidates", style="title", marked=False)
        self.time = Stat("Time", style="title", marked=False)
        self.memory = Stat("Memory", style="title", marked=False)
        self.notes = paragraph(style="small", tone="muted")
        self._stages = column(spacing=theme.space.padding)
        self.body.addLayout(row((self.candidates, 2), (self.time, 3), (self.memory, 3)))
        self.body.addWidget(Rule())
        self.body.addLayout(self._stages)
        self.body.addStretch(1)
        self.body.addWidget(self.notes)
        self.show_no_plan("")

    def show_no_plan(self, why: str) -> None:
        self.subtitle.setText("")
        for stat in (self.candidates, self.time, self.memory):
            stat.show_unavailable(why)
        self._list({TrialStage.BASELINE: 0, TrialStage.CONFIRM: 0})
        self.notes.setText(why)

    def show_plan(self, plan: TuningPlan, notes: list[str]) -> None:
        self.subtitle.setText(f"{plan.model} (synthetic)" if plan.synthetic else plan.model)
        self.candidates.show_figure(str(plan.trials), "estimated")
        if plan.budget_is_estimate:
            self.time.show_figure(duration(plan.budget_seconds), "estimated", "set by the first load")
        else:
            self.time.show_figure(duration(plan.budget_seconds), note="at most")
        nodes = [f"{format_bytes(size_bytes)} on node {nodes}" for nodes, size_bytes in plan.node_bytes.items()]
        if nodes:
            notes = [f"The baseline needs {', '.join(nodes)}.", *notes]
        self.memory.show_figure(format_bytes(plan.memory_bytes), "estimated", "for the baseline")
        stages = {TrialStage.BASELINE: 0}
        stages |= {TrialStage(name): count for name, count in plan.stages.items()}
        stages[TrialStage.CONFIRM] = 0
        if plan.soak_seconds:
            stages[TrialStage.SOAK] = 0
        self._list(stages)
        self.notes.setText("\n\n".join(notes))

    def _list(self, stages: dict[TrialStage, int]) -> None:
        clear(self._stages)
        for number, (stage, count) in enumerate(stages.items(), 1):
            name = label(stage_name(stage), "strong")
            purpose = ElidedLabel(STAGE_PURPOSES.get(stage, ""), "small", "muted")
            line = row(Badge(str(number), "accent"), (column(name, purpose, spacing=2), 1), spacing=theme.space.gap)
            if count:
                line.addWidget(Badge(f"{count} to try"))
            self._stages.addLayout(line)
