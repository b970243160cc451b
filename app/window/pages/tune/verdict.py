"""The largest thing on the page: whether anything is faster, by how much, and what to do next."""

from PySide6.QtWidgets import QWidget

from rigtune.app.state.candidates import capitalised, speed_of
from rigtune.app.state.tuning_run import TuningRun
from rigtune.app.window.pages.tune.wording import goal_of
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.tuning.results import Outcome, describe_changes
from rigtune.widgets.charts.canvas import format_speed
from rigtune.widgets.parts.badges import Badge, Icon, Mark
from rigtune.widgets.parts.cards import Card, Stat
from rigtune.widgets.parts.layouts import STRETCH, Rule, column, row
from rigtune.widgets.parts.text import ElidedLabel, label, paragraph, plain_tooltip, restyle
from rigtune.widgets.theme import Tone, theme

_NOTICEABLE_MEMORY_SHARE = 0.02
_LONGEST_SENTENCE = 200  # characters; the Details view has the rest


class VerdictCard(Card):
    def __init__(self, *actions: QWidget) -> None:
        super().__init__()
        self.setAccessibleName("Verdict")
        self.badge = Badge()
        self.evidence = ElidedLabel(style="small", tone="soft")
        self.mark = Mark()
        self.gain = label(style="hero")
        self.interval = paragraph(style="small")
        self.speeds = {
            Phase.DECODE: Stat("Decode, tokens/s", marked=False),
            Phase.PROMPT: Stat("Prompt, tokens/s", marked=False),
        }
        self.sentence = paragraph(style="small")
        self.caution = paragraph(style="small", tone="warning")
        self._caution_icon = Icon("warning", "warning")
        stats = [(column(STRETCH, stat, STRETCH), 3) for stat in self.speeds.values()]
        gain = column(STRETCH, self.gain, self.interval, STRETCH, spacing=0)
        self.body.addLayout(row(self.badge, (self.evidence, 1), self.mark))
        self.body.addLayout(row((gain, 5), Rule(vertical=True), *stats, spacing=theme.space.gap), 1)
        self.body.addWidget(Rule())
        self.body.addWidget(self.sentence)
        self.body.addLayout(row(self._caution_icon, (self.caution, 1)))
        self.body.addLayout(row(*actions, STRETCH))

    def show_run(self, run: TuningRun) -> None:
        outcome = run.outcome
        self._show_speeds(run)
        self.mark.setVisible(run.best is not None)
        restyle(self, "look", "accent" if outcome and outcome.verdict == "faster" else "plain")
        self.setAccessibleDescription(outcome.headline() if outcome else "")
        self.evidence.setText("")
        if outcome and outcome.verdict == "faster":
            self._show_faster(run, outcome)
        elif outcome and outcome.verdict == "no-difference":
            self._show_no_difference(run, outcome)
        elif run.is_only_settings:
            self.badge.show_text("Not measured")
            self._show_gain("\N{EN DASH}", "muted", "")
            self._say("This profile holds settings, and no measurements.")
        else:
            self._show_unconfirmed(run)
        caution = _caution(run)
        self.caution.setText(_shortened(caution))
        self.caution.setToolTip(plain_tooltip(caution))
        self.caution.setVisible(bool(caution))
        self._caution_icon.setVisible(bool(caution))

    def _show_faster(self, run: TuningRun, outcome: Outcome) -> None:
        self.badge.show_text("Faster", "accent", "check-bold")
        self.evidence.setText(f"Confirmed by {counted(outcome.pairs, 'fresh, alternating pair')}")
        self._show_gain(_percent(outcome.gain or 0), "accent", f"on {goal_of(run)}, {_interval(outcome)}")
        changes = describe_changes(outcome.baseline.settings, outcome.best.settings)
        hot = "" if outcome.hot_gain is None else f"It holds when hot, at {_percent(outcome.hot_gain)}."
        sentences = [_fastest_build(outcome), f"{capitalised(_shortened(changes))}.", _memory_cost(outcome), hot]
        self._say(" ".join(filter(None, sentences)), 2 * _LONGEST_SENTENCE)

    def _show_no_difference(self, run: TuningRun, outcome: Outcome) -> None:
        self.badge.show_text("No difference", "soft", "equals-bold")
        self._show_gain("No gain", "text", "Keep the settings that you have.")
        if not (outcome.challenger and outcome.gain is not None and outcome.gain_interval):
            self._say(outcome.headline())
            return
        self.evidence.setText(f"From {counted(outcome.pairs, 'fresh, alternating pair')}")
        changes = describe_changes(outcome.baseline.settings, outcome.challenger.settings)
        hot = "" if outcome.hot_gain is None else f", and {_percent(outcome.hot_gain)} when hot"
        measured = f"{_percent(outcome.gain)} on {goal_of(run)} ({_interval(outcome)}){hot}"
        self._say(f"The closest challenger measured {measured}, with {changes}.")

    def _show_unconfirmed(self, run: TuningRun) -> None:
        if run.is_running:
            self.badge.show_text("Running", "accent")
            self.evidence.setText(run.doing)
        else:
            self.badge.show_text("Provisional", "warning", "warning")
            self.evidence.setText("It ended before the confirmation")
        gain = run.gain(run.best) if run.best else None
        if not (run.best and run.baseline) or gain is None:
            self._show_gain("\N{EN DASH}", "muted", "")
            self._say(run.notices[-1].message if run.notices else "The baseline is measured first.")
            return
        if run.best.settings == run.baseline.settings:
            self._show_gain("None yet", "soft", f"No change has been taken up for {goal_of(run)}.")
            self._say(
                "Your settings lead so far."
                if run.is_running
                else "The History page can resume it, from the trials that are done."
            )
            return
        self._show_gain(_percent(gain), "soft", f"on {goal_of(run)}, unconfirmed")
        self._say(f"Fastest so far: {describe_changes(run.baseline.settings, run.best.settings)}.")

    def _show_gain(self, text: str, tone: Tone, caption: str) -> None:
        self.gain.setText(text)
        self.gain.setFont(theme.font("hero" if text.endswith("%") else "figure"))
        restyle(self.gain, "tone", tone)
        self.interval.setText(caption)

    def _show_speeds(self, run: TuningRun) -> None:
        for phase, stat in self.speeds.items():
            speed = speed_of(run.best, phase) if run.best else None
            before = speed_of(run.baseline, phase) if run.baseline else None
            if not (speed and before and run.best and run.baseline):
                stat.show_unavailable("It has not been measured.")
            elif run.best.settings == run.baseline.settings:
                stat.show_figure(format_speed(speed), note="your settings")
            else:
                stat.show_figure(format_speed(speed), note=f"was {format_speed(before)}")

    def _say(self, sentence: str, longest: int = _LONGEST_SENTENCE) -> None:
        self.sentence.setText(_shortened(sentence, longest))
        self.sentence.setToolTip(plain_tooltip(sentence))


def _percent(gain: float) -> str:
    text = f"{gain:+.0%}" if abs(gain) >= 0.1 else f"{gain:+.1%}"
    return text.replace("-", "\N{MINUS SIGN}")


def _interval(outcome: Outcome) -> str:
    low, high = outcome.gain_interval or (0, 0)
    return f"95% interval {_percent(low)} to {_percent(high)}".replace(" ", "\N{NO-BREAK SPACE}")


def _fastest_build(outcome: Outcome) -> str:
    if len(outcome.ranking) < 2:
        return ""
    first, second, *_ = outcome.ranking
    doubt = "" if second.is_surely_behind else f", within the noise of {second.build}"
    return f"{first.build} leads {len(outcome.ranking)} builds{doubt}."


def _memory_cost(outcome: Outcome) -> str:
    before = outcome.baseline.memory_bytes
    after = outcome.best.memory_bytes
    if not (before and after):
        return ""
    if abs(after - before) < _NOTICEABLE_MEMORY_SHARE * before:
        return "It takes no more memory."
    return f"It takes {format_bytes(abs(after - before))} {'more' if after > before else 'less'} memory."


def _caution(run: TuningRun) -> str:
    """The one thing that most qualifies the figures above it."""
    outcome = run.outcome
    if outcome and outcome.answer_change and outcome.best.settings != outcome.baseline.settings:
        return outcome.answer_change.describe()
    marked = [trial for trial in run.trials if trial.marks]
    if marked:
        return f"{counted(len(marked), 'trial')} may be distorted: {marked[-1].marks[0]}."
    warnings = [notice.message for notice in run.notices if notice.level == "warning"]
    return warnings[-1] if warnings and run.steps else ""


def _shortened(text: str, longest: int = _LONGEST_SENTENCE) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
