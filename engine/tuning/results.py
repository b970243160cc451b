"""What tuning finds, as plain data."""

import statistics
from typing import Literal

import msgspec

from rigtune.engine.events import Event
from rigtune.engine.runtime.figures import Rung, StepCost, Workload
from rigtune.engine.settings import DECLARATIONS, Settings, differences, text_of
from rigtune.engine.units import format_bytes

# Settings are ranked by the time of one request of this size.
REQUEST_PROMPT_TOKENS, REQUEST_ANSWER_TOKENS = 512, 128
TUNING_STAGE = "Tuning"  # its progress counts seconds of the budget


def request_seconds(prompt_tps: float, decode_tps: float) -> float:
    return REQUEST_PROMPT_TOKENS / prompt_tps + REQUEST_ANSWER_TOKENS / decode_tps


class Trial(msgspec.Struct, kw_only=True):
    """Settings with their measured speeds, or with the reason that they have none."""

    stage: str
    settings: Settings
    prompt_tps: float | None = None  # the medians of the runs
    decode_tps: float | None = None
    prompt_runs: list[float] = []
    decode_runs: list[float] = []
    memory_bytes: int | None = None  # the trial process's resident memory
    observed_placement: str | None = None
    breakdown: dict[str, list[StepCost]] = {}
    error: str | None = None

    @property
    def request_seconds(self) -> float:
        return (
            request_seconds(self.prompt_tps, self.decode_tps) if self.prompt_tps and self.decode_tps else float("inf")
        )

    def with_runs(self, prompt_runs: list[float], decode_runs: list[float]) -> "Trial":
        medians = {"prompt_tps": statistics.median(prompt_runs), "decode_tps": statistics.median(decode_runs)}
        return msgspec.structs.replace(self, prompt_runs=prompt_runs, decode_runs=decode_runs, **medians)


class Outcome(msgspec.Struct, kw_only=True):
    verdict: Literal["faster", "no-difference", "provisional"]
    gain: float | None = None  # of the challenger over the baseline, from confirmation runs; 0.1 is 10% faster
    gain_interval: tuple[float, float] | None = None  # 95%
    pairs: int = 0  # of confirmation runs
    baseline: Trial
    best: Trial  # what to use: the baseline again when nothing beat it
    challenger: Trial | None = None
    workload: Workload
    trials: list[Trial] = []
    untried: int = 0  # candidates that the budget had no room for

    def headline(self) -> str:
        if self.verdict == "provisional" or self.gain is None or self.gain_interval is None or not self.challenger:
            if self.verdict == "no-difference":
                return "No difference: there are no other settings to try."
            return "Provisional: the best settings so far were not confirmed against the baseline."
        low, high = self.gain_interval
        evidence = f"{self.gain:+.1%} (95% interval {low:+.1%} to {high:+.1%}, {self.pairs} alternating pairs)"
        changes = describe_changes(self.baseline.settings, self.challenger.settings)
        if self.verdict == "faster":
            return f"Faster: {evidence} with {changes}."
        return f"No difference: keep the current settings. The closest challenger, {changes}, measured {evidence}."

    def contenders(self) -> list[tuple[str, Trial]]:
        if self.challenger:
            return [
                ("Baseline", self.baseline),
                ("Winner" if self.verdict == "faster" else "Challenger", self.challenger),
            ]
        moved = self.best.settings != self.baseline.settings
        return [("Baseline", self.baseline), *([("Best so far", self.best)] if moved else [])]

    def thread_sweep(self) -> list[Trial]:
        """Return the trials of the search that differ from one another in their threads alone."""
        searched = [trial for trial in self.trials if trial.stage != "confirm" and not trial.error]
        swept = next((trial for trial in searched if trial.stage == "threads"), self.baseline).settings
        varied = {"threads", "batch_threads"} | ({"cores"} if swept.cores in ("physical", "smt") else set())
        alike = (trial for trial in searched if trial.settings.cores in ("physical", "smt", swept.cores))
        return [trial for trial in alike if set(differences(swept, trial.settings)) <= varied]

    def placement_comparison(self) -> Rung | None:
        """Return the trials in which nothing but the placement differs from the baseline."""
        base = self.baseline.settings
        matched = [
            trial
            for trial in self.trials
            if trial.stage in ("baseline", "placement")
            and not trial.error
            and set(differences(base, trial.settings)) <= {"placement", "mirror_scope"}
        ]
        if len(matched) < 2:
            return None
        speeds = ", ".join(f"{placement_label(trial.settings)} {trial.decode_tps:.1f}" for trial in matched)
        rows = [
            {"placement": placement_label(t.settings), "prompt_runs": t.prompt_runs, "decode_runs": t.decode_runs}
            for t in matched
        ]
        summary = f"decode tokens/s when tuned, with {base.threads} threads and only the placement changed: {speeds}"
        return Rung("observed", summary, {"trials": rows})


class TuningPlan(Event, tag="plan", frozen=True):
    model: str
    synthetic: bool
    trials: int
    budget_seconds: float
    memory_bytes: int  # estimated, for the baseline

    def describe(self) -> str:
        model = self.model + (" (synthetic)" if self.synthetic else "")
        return (
            f"Tuning {model}: about {self.trials} trials and a confirmation, within {self.budget_seconds:.0f} s. "
            f"The baseline needs an estimated {format_bytes(self.memory_bytes)}."
        )


class TrialEnded(Event, tag="trial", frozen=True):
    trial: Trial


def placement_label(settings: Settings) -> str:
    scope = f" per {settings.mirror_scope}" if settings.placement == "mirror" else ""
    return settings.placement + scope + (f" on node {settings.nodes}" if settings.nodes else "")


def describe_changes(before: Settings, after: Settings) -> str:
    changes = (f"{DECLARATIONS[n].label.lower()} {text_of(getattr(after, n))}" for n in differences(before, after))
    return ", ".join(changes) or "the baseline"
