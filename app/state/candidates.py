"""The settings that a search has tried, each with a short name and an interval."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rigtune.engine.base.declarations import Declared, declarations_of, differences, text_of
from rigtune.engine.base.phase import Phase
from rigtune.engine.tuning.results import Trial, describe_values
from rigtune.engine.tuning.stages import TrialStage

_FIRST_FACTORS = (12.706, 4.303, 3.182, 2.776, 2.571)  # by degrees of freedom
# The search may change several things in one trial, so a candidate is named by those that its stage is about.
SUBJECTS: dict[TrialStage, tuple[str, ...]] = {
    TrialStage.GPU: ("gpu_layers", "cpu_moe", "tensor_split", "override_tensor", "split_mode", "devices", "fit"),
    TrialStage.PLACEMENT: ("placement", "mirror_scope", "nodes", "numa", "memory"),
    TrialStage.LOAD_MODE: ("load_mode",),
    TrialStage.EXPERT_CACHE: ("expert_cache", "moe_cache_mib", "moe_cache_cpu_share"),
    TrialStage.GPU_SPLIT: ("gpu_split",),
    TrialStage.THREADS: ("threads", "batch_threads", "cores"),
    TrialStage.CORES: ("cpus", "cores"),
    TrialStage.BATCH: ("batch", "micro_batch"),
    TrialStage.HUGE_PAGES: ("huge_pages",),
    TrialStage.READING: ("prefetch", "streams"),
    TrialStage.FLASH_ATTENTION: ("flash_attention",),
    TrialStage.LAZY_LOADING: ("lazy_mode",),
    TrialStage.SPECULATION: ("speculate", "draft", "draft_tokens"),
    TrialStage.OFFLOADING: ("offload_batch", "stream_from"),
    TrialStage.POLLING: ("poll",),
    TrialStage.KERNELS: ("mla", "repack", "fused_moe", "merge_up_gate"),
}


def speed_of(trial: Trial, phase: Phase) -> float | None:
    return trial.decode_tps if phase == Phase.DECODE else trial.prompt_tps


def runs_of(trial: Trial, phase: Phase) -> list[float]:
    return trial.decode_runs if phase == Phase.DECODE else trial.prompt_runs


def capitalised(text: str) -> str:
    return text if text.startswith("llama") else text[:1].upper() + text[1:]


@dataclass
class Candidate:
    pooled: Trial  # its first trial, with the runs and marks of all
    changed: list[str] = field(default_factory=list)  # the settings in which it differs from the nearest earlier one

    @property
    def stage(self) -> TrialStage:
        """Its trial's, unless all that it changed belongs to others."""
        own = self.pooled.stage
        concerned = [stage for stage, names in SUBJECTS.items() if set(names) & set(self.changed)]
        return concerned[0] if concerned and own in SUBJECTS and own not in concerned else own

    @property
    def name(self) -> str:
        if self.stage == TrialStage.BASELINE:
            return "Your settings"
        subject = [name for name in self.changed if name in SUBJECTS.get(self.stage, ())] or self.changed
        name = name_of(self.pooled.settings, subject, self.stage)
        other_count = len(self.changed) - len(subject)
        return f"{name}, and {other_count} more" if other_count else name

    def add(self, trial: Trial) -> None:
        before = self.pooled
        if not trial.error:
            self.pooled = before.with_runs(
                before.prompt_runs + trial.prompt_runs, before.decode_runs + trial.decode_runs
            )
        self.pooled.marks = list(dict.fromkeys(before.marks + trial.marks))
        self.pooled.error = trial.error


def changes_from_nearest(settings: Declared, earlier: Sequence[Declared]) -> list[str]:
    alike = [other for other in earlier if type(other) is type(settings) and other != settings]
    if not alike:
        return ["engine"]
    return min((differences(other, settings) for other in alike), key=len)


def name_of(settings: Declared, changed: list[str], stage: TrialStage) -> str:
    """The values of the changed settings. A label that would only repeat the stage's name is left out."""
    if stage == TrialStage.THREADS and changed and set(changed) <= set(SUBJECTS[stage]):
        return _name_of_threads(settings)
    if changed == ["cpu_moe"]:  # whose label is so long that the number would be cut off
        return f"{text_of(getattr(settings, changed[0]))} expert layers on the CPU"
    if len(changed) == 1 and changed != ["engine"]:
        label = declarations_of(type(settings))[changed[0]].label
        if label.lower() == stage.lower():
            return capitalised(text_of(getattr(settings, changed[0])))
    return capitalised(describe_values(settings, changed))


def _name_of_threads(settings: Any) -> str:
    decode = text_of(settings.threads)
    prompt = text_of(settings.batch_threads or settings.threads)
    name = decode if decode == prompt else f"{decode} decode, {prompt} prompt"
    return f"{name}, with SMT" if getattr(settings, "cores", None) == "smt" else capitalised(name)


def students_factor(freedom: int) -> float:
    """For a 95% interval, to within 0.1%. Importing SciPy for it would double the page's time to load."""
    if freedom <= len(_FIRST_FACTORS):
        return _FIRST_FACTORS[freedom - 1]
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3  # Fisher's expansion


def intervals_of(candidates: Sequence[Candidate], phase: Phase) -> list[tuple[float, float] | None]:
    """95%, around each median. A candidate has only a few runs, so the scatter is pooled over all of them."""
    logs = [[math.log(run) for run in runs_of(candidate.pooled, phase) if run > 0] for candidate in candidates]
    freedom = sum(len(runs) - 1 for runs in logs if runs)
    if not freedom:
        return [None for _ in candidates]
    squares = 0.0
    for runs in filter(None, logs):
        mean = statistics.fmean(runs)
        squares += sum((run - mean) ** 2 for run in runs)
    margin_of_one = students_factor(freedom) * math.sqrt(squares / freedom)
    intervals: list[tuple[float, float] | None] = []
    for candidate, runs in zip(candidates, logs, strict=True):
        speed = speed_of(candidate.pooled, phase)
        factor = math.exp(margin_of_one / math.sqrt(len(runs) or 1))
        intervals.append((speed / factor, speed * factor) if speed and runs else None)
    return intervals
