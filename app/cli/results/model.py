"""The results of inspect, bench, run, serve and experts."""

import msgspec

from rigtune.app.cli.results.base import Result
from rigtune.engine.base.events import ExpertRates, GpuWork
from rigtune.engine.base.settings import Settings
from rigtune.engine.expert_cache.hit_curve import Study
from rigtune.engine.generation.answers import FinishReason
from rigtune.engine.measuring.description import Description
from rigtune.engine.measuring.placement import PlacementEvidence
from rigtune.engine.measuring.speeds import StepCost, Workload
from rigtune.engine.tuning.prediction.findings import Memory
from rigtune.engine.tuning.results import Trial


class InspectResult(Description, Result, kw_only=True):
    memory: Memory | None = None  # with the settings, if any were given


class BenchResult(Result, kw_only=True):
    prompt_tps: float | None  # the medians of the runs
    decode_tps: float | None  # summed over the sequences
    prompt_runs: list[float]
    decode_runs: list[float]
    breakdown: dict[str, list[StepCost]]
    settings: Settings
    placement: PlacementEvidence
    experts: ExpertRates | None
    workload: Workload
    instruction_set: str
    synthetic: bool
    gpu_work: GpuWork | None = None
    gpu_breakdown: dict[str, list[StepCost]] = {}  # by phase. The GPUs work beside the CPU, so the two do not add up
    text: str | None = None  # the answer to --text
    draft_acceptance: float | None = None  # the share of drafted tokens that were right, if any were drafted


class ServerPlacement(msgspec.Struct):
    observed: str | None


class LlamaBenchResult(Trial, Result, kw_only=True):
    """Of bench, with a profile of llama.cpp."""

    placement: ServerPlacement
    workload: Workload


class RunResult(Result, kw_only=True):
    text: str
    finish_reason: FinishReason
    prompt_tokens: int
    reused_tokens: int
    generated_tokens: int
    prompt_seconds: float
    decoded_tokens: int
    decode_seconds: float
    prompt_tps: float
    decode_tps: float | None
    settings: Settings
    profile: str | None  # its path
    placement: PlacementEvidence
    synthetic: bool


class ServeResult(Result):
    answered: int  # requests


class ExpertsResult(Study, Result):
    pass
