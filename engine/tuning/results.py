"""What tuning finds, as plain data."""

import statistics
from typing import Any, Literal

import msgspec

from rigtune.engine.base.declarations import Declared, declarations_of, differences, settings_from, text_of
from rigtune.engine.base.events import Event
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.measuring.placement import Observation
from rigtune.engine.measuring.speeds import StepCost, Workload
from rigtune.engine.tuning.findings import (
    BackendName,
    DepthPoint,
    Rank,
    TradePoint,
    depth_rows,
    ranking_rows,
    trade_rows,
)
from rigtune.engine.tuning.llama.findings import AnswerChange, Layout
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.stages import HELD_OUT_STAGES, TrialStage

REQUEST_PROMPT_TOKENS = 512  # of a typical request
REQUEST_ANSWER_TOKENS = 128
TUNING_STAGE = "Tuning"  # its progress counts seconds of the budget

Goal = Literal["request", "decode", "prompt"]
GOALS: dict[Goal, str] = {"request": "a typical request", "decode": "decoding", "prompt": "prompts"}
TYPICAL = Workload()
_REQUESTS = {  # one of a workload's, and several
    None: (GOALS["request"], "typical requests"),
    "chat": ("a turn of a chat", "turns of chats"),
    "agent": ("an agent's turn", "agents' turns"),
    "long": ("a long document", "long documents"),
    "file": ("a request of the workload file", "requests of the workload file"),
}
SETTINGS_OF: dict[BackendName, type[Declared]] = {"embedded": Settings, "llama.cpp": LlamaSettings}


def request_tokens(workload: Workload) -> tuple[int, int]:
    """What one request reads, and what it writes."""
    if workload.traffic:
        return workload.traffic.read_tokens, workload.traffic.written_tokens
    return REQUEST_PROMPT_TOKENS, REQUEST_ANSWER_TOKENS


def request_seconds(
    prompt_tps: float, decode_tps: float, sequence_count: int = 1, workload: Workload = TYPICAL
) -> float:
    """Until `sequence_count` requests are all answered: prompts are read in turn, and `decode_tps` is shared."""
    read_tokens, written_tokens = request_tokens(workload)
    return sequence_count * (read_tokens / prompt_tps + written_tokens / decode_tps)


def goal_seconds(
    goal: Goal | Phase, prompt_tps: float, decode_tps: float, sequence_count: int, workload: Workload = TYPICAL
) -> float:
    """What a goal minimises: the time that one request waits for its answer, or for a token of one phase."""
    sequence_count = max(sequence_count, workload.clients)
    if goal == Phase.PROMPT:
        return 1 / prompt_tps
    if goal == Phase.DECODE:
        return sequence_count / decode_tps
    return request_seconds(prompt_tps, decode_tps, sequence_count, workload)


def describe_goal(goal: Goal, sequence_count: int, workload: Workload = TYPICAL) -> str:
    if goal == "prompt":
        return GOALS[goal]
    if goal == "decode":
        return GOALS[goal] if sequence_count == 1 else f"decoding {sequence_count} sequences together"
    one, several = _REQUESTS[workload.traffic.name if workload.traffic else None]
    return one if sequence_count == 1 else f"{sequence_count} {several} answered together"


def typed_settings(backend: BackendName, settings: Any) -> Any:
    """A file or an event holds settings as a table, whose kind the back end tells."""
    if isinstance(settings, Declared):
        return settings
    return settings_from(SETTINGS_OF[backend], msgspec.convert(settings, dict[str, Any]))


class Trial(msgspec.Struct, kw_only=True):
    """Settings with their measured speeds, or with the reason that they have none."""

    backend: BackendName = "embedded"
    stage: TrialStage
    settings: Any  # a Config, whose kind msgspec cannot tell from the data alone
    prompt_tps: float | None = None  # the medians of the runs
    decode_tps: float | None = None  # summed over the sequences
    prompt_runs: list[float] = []
    decode_runs: list[float] = []
    memory_bytes: int | None = None  # the trial process's resident memory
    disk_bytes_per_token: int | None = None
    draft_acceptance: float | None = None  # the share of drafted tokens that were kept
    observed_placement: str | None = None
    breakdown: dict[str, list[StepCost]] = {}
    depth: int | None = None  # where it is not the workload's
    ended_seconds: float | None = None  # since the run began, or was resumed
    marks: list[str] = []  # what may have distorted it
    error: str | None = None

    def __post_init__(self) -> None:
        self.settings = typed_settings(self.backend, self.settings)

    def seconds(self, goal: Goal, workload: Workload = TYPICAL) -> float:
        if not (self.prompt_tps and self.decode_tps):
            return float("inf")
        return goal_seconds(goal, self.prompt_tps, self.decode_tps, self.settings.sequence_count, workload)

    def with_runs(self, prompt_runs: list[float], decode_runs: list[float]) -> "Trial":
        medians = {"prompt_tps": statistics.median(prompt_runs), "decode_tps": statistics.median(decode_runs)}
        return msgspec.structs.replace(self, prompt_runs=prompt_runs, decode_runs=decode_runs, **medians)

    def describe(self, baseline: Declared) -> str:
        remarks = "; ".join(filter(None, [self.error, *self.marks]))
        depth = "" if self.depth is None else f", at depth {self.depth}"
        return describe_changes(baseline, self.settings) + depth + (f": {remarks}" if remarks else "")


class Contribution(msgspec.Struct):
    """Estimated from the search's trials, on top of the changes before it."""

    change: str
    gain: float


class Outcome(msgspec.Struct, kw_only=True):
    verdict: Literal["faster", "no-difference", "provisional"]
    goal: Goal = "request"
    gain: float | None = None  # of the challenger over the baseline, from confirmation runs; 0.1 is 10% faster
    gain_interval: tuple[float, float] | None = None  # 95%
    hot_gain: float | None = None  # after a soak
    pairs: int = 0  # of confirmation runs
    baseline: Trial
    best: Trial  # what to use: the baseline again when nothing beat it
    challenger: Trial | None = None
    runners_up: list[Trial] = []  # the other builds' best, from the same rounds
    contributions: list[Contribution] = []
    build: str | None = None  # that the best was measured on
    ranking: list[Rank] = []  # fastest first, where several builds took part
    depth_curve: list[DepthPoint] = []
    trade: list[TradePoint] = []  # from the fastest decoding to the fastest prompts, where the two conflict
    ceiling_share: float | None = None  # estimated: the best's decoding, of what plain reads reach
    baseline_layout: Layout | None = None  # of a llama-server that has GPUs
    best_layout: Layout | None = None
    answer_change: AnswerChange | None = None  # of the challenger, if it has a setting that can change answers
    notes: list[str] = []
    workload: Workload
    trials: list[Trial] = []
    untried: int = 0  # candidates that the budget had no room for

    @property
    def sequence_count(self) -> int:
        """Over which decode speeds are summed."""
        return int(max(self.baseline.settings.sequence_count, self.workload.clients))

    def seconds(self, trial: Trial) -> float:
        return trial.seconds(self.goal, self.workload)

    def headline(self) -> str:
        if self.verdict == "provisional" or self.gain is None or self.gain_interval is None or not self.challenger:
            if self.verdict == "no-difference" and any(trial.error for trial in self.trials):
                return "No difference: every other setting that was tried failed."
            if self.verdict == "no-difference":
                return "No difference: there are no other settings to try."
            return "Provisional: the best settings so far were not confirmed against the baseline."
        low, high = self.gain_interval
        hot = "" if self.hot_gain is None else f"; {self.hot_gain:+.1%} when hot"
        evidence = (
            f"{self.gain:+.1%} on {describe_goal(self.goal, self.sequence_count, self.workload)} "
            f"(95% interval {low:+.1%} to {high:+.1%}, {self.pairs} alternating pairs{hot})"
        )
        changes = describe_changes(self.baseline.settings, self.challenger.settings)
        if self.verdict == "faster":
            return f"Faster: {evidence} with {changes}."
        return f"No difference: keep the current settings. The closest challenger, {changes}, measured {evidence}."

    def contenders(self) -> list[tuple[str, Trial]]:
        contenders = [("Baseline", self.baseline)]
        if self.challenger:
            contenders.append(("Winner" if self.verdict == "faster" else "Challenger", self.challenger))
            contenders += [("Runner-up", trial) for trial in self.runners_up]
        elif self.best.settings != self.baseline.settings:
            contenders.append(("Best so far", self.best))
        return contenders

    def remarks(self) -> list[str]:
        """What a reader of the verdict should know."""
        remarks = [self.answer_change.describe()] if self.answer_change else []
        sequence_count = self.sequence_count
        if sequence_count > 1:
            remarks.append(f"Decode speeds are sums over {sequence_count} sequences, each of which gets an equal part.")
        if self.contributions:
            steps = "; ".join(f"{step.change} {step.gain:+.0%}" for step in self.contributions)
            remarks.append(f"Contributions, estimated from the search, each on top of those before it: {steps}.")
        if self.ceiling_share is not None:
            remarks.append(f"Decoding reads weights at an estimated {self.ceiling_share:.0%} of the bandwidth ceiling.")
        if marked := [trial for trial in self.trials if trial.marks]:
            confirming = sum(trial.stage == TrialStage.CONFIRM for trial in marked)
            first = f"{counted(len(marked), 'trial')} may be distorted, {confirming} of them in the confirmation"
            remarks.append(f"{first}: {marked[-1].marks[0]}.")
        return remarks + self.notes

    def tables(self) -> list[tuple[str, list[list[str]]]]:
        """The findings that there are, each with a title, and with its headings first."""
        tables = [
            ("Builds, from the confirmation's rounds", ranking_rows(self.ranking)),
            ("Speed against depth, one run each", depth_rows(self.depth_curve)),
            ("Prompts and decoding conflict, as estimated from the search", trade_rows(self.trade)),
        ]
        return [(title, rows) for title, rows in tables if len(rows) > 1]

    def thread_sweep(self) -> list[Trial]:
        """Return the trials of the best's back end that differ from one another in their threads alone."""
        searched = [
            t
            for t in self.trials
            if t.stage not in HELD_OUT_STAGES and t.decode_runs and t.backend == self.best.backend
        ]
        swept = next((trial for trial in searched if trial.stage == TrialStage.THREADS), self.best).settings

        def alike(settings: Declared) -> bool:
            may_differ = {"threads", "batch_threads"}
            if {getattr(each, "cores", None) for each in (swept, settings)} == {"physical", "smt"}:
                may_differ.add("cores")
            return set(differences(swept, settings)) <= may_differ

        return [trial for trial in searched if alike(trial.settings)]

    def placement_comparison(self) -> Observation | None:
        """Return the embedded engine's trials between which nothing but the placement differs."""
        stages = (TrialStage.BASELINE, TrialStage.START, TrialStage.PLACEMENT)
        placed = {t.settings: t for t in self.trials if t.backend == "embedded" and t.stage in stages and not t.error}
        groups = (
            [trial for other, trial in placed.items() if set(differences(base, other)) <= {"placement", "mirror_scope"}]
            for base in placed
        )
        matched = max(groups, key=len, default=[])
        if len(matched) < 2:
            return None
        speeds = ", ".join(f"{placement_label(trial.settings)} {trial.decode_tps:.1f}" for trial in matched)
        rows = [
            {"placement": placement_label(t.settings), "prompt_runs": t.prompt_runs, "decode_runs": t.decode_runs}
            for t in matched
        ]
        threads = matched[0].settings.threads
        summary = f"decode tokens/s when tuned, with {threads} threads and only the placement changed: {speeds}"
        return Observation("observed", summary, {"trials": rows})


class TuningPlan(Event, tag="plan", frozen=True):
    model: str
    synthetic: bool
    trials: int
    budget_seconds: float
    memory_bytes: int  # estimated, for the baseline
    budget_is_estimate: bool = False
    stages: dict[str, int] = {}  # the candidates of each
    node_bytes: dict[str, int] = {}  # of the baseline's memory, what is bound to each set of nodes
    goal: Goal = "request"
    workload: Workload = Workload()
    soak_seconds: float = 0.0
    other_work: str | None = None  # that would distort trials; only --plan looks for it
    layout: Layout | None = None  # of a baseline that is a llama-server with GPUs

    def describe(self) -> str:
        model = self.model + (" (synthetic)" if self.synthetic else "")
        stages = ", ".join(f"{name} {count}" for name, count in self.stages.items())
        minutes = f"{self.budget_seconds / 60:.1f} minutes"
        time = (
            f"in an estimated {minutes}, to be settled by the first load"
            if self.budget_is_estimate
            else f"within {minutes}"
        )
        bound = "".join(
            f", {format_bytes(size_bytes)} of it on node {nodes}" for nodes, size_bytes in self.node_bytes.items()
        )
        return (
            f"Tuning {model}: about {self.trials} candidates ({stages or 'none'}) and a confirmation, {time}. "
            f"The baseline needs an estimated {format_bytes(self.memory_bytes)}{bound}."
        )


class MemoryLimit(Event, tag="limit", frozen=True):
    """The decode speed at which a token's reads would take all the measured bandwidth. It is an estimate."""

    decode_tps: float


class TrialStarted(Event, tag="trial-start", frozen=True):
    stage: TrialStage
    spent_seconds: float
    budget_seconds: float  # 0 until the first load has settled it


class TrialEnded(Event, tag="trial", frozen=True):
    trial: Trial
    replayed: bool = False  # from the run that this one resumes


def placement_label(settings: Settings | LlamaSettings) -> str:
    if isinstance(settings, LlamaSettings):
        names = [name for name in ("memory", "numa", "cpus", "load_mode") if getattr(settings, name)]
        return describe_values(settings, names) or "no policy"
    scope = f" per {settings.mirror_scope}" if settings.placement == "mirror" else ""
    return settings.placement + scope + (f" on node {settings.nodes}" if settings.nodes else "")


def describe_values(settings: Declared, names: list[str]) -> str:
    def phrase(name: str) -> str:
        if name == "engine":
            return "the embedded engine" if isinstance(settings, Settings) else "llama.cpp"
        label = declarations_of(type(settings))[name].label
        return f"{label if label[:2].isupper() else label[0].lower() + label[1:]} {text_of(getattr(settings, name))}"

    return ", ".join(map(phrase, names))


def describe_changes(before: Declared, after: Declared) -> str:
    engine = [] if type(before) is type(after) else ["engine"]
    return describe_values(after, engine + differences(before, after)) or "the baseline"
