"""How the Tune page names stages, times and runs."""

from rigtune.app.state.candidates import capitalised
from rigtune.app.state.tuning_run import TuningRun
from rigtune.engine.tuning.results import describe_goal
from rigtune.engine.tuning.stages import TrialStage

_STAGE_NAMES = {TrialStage.START: "Usual values", TrialStage.SOAK: "Heat soak", TrialStage.HOT: "When hot"}
STAGE_PURPOSES = {
    TrialStage.BASELINE: "Your settings as they are, to compare the rest with",
    TrialStage.START: "What usually suits such a machine",
    TrialStage.ASKED_FOR: "The values that you asked for",
    TrialStage.GRID: "Every combination",
    TrialStage.GPU: "Which tensors go on which card",
    TrialStage.PLACEMENT: "Which nodes hold the weights",
    TrialStage.LOAD_MODE: "Mapping the file, or reading it",
    TrialStage.EXPERT_CACHE: "How many experts the GPUs keep",
    TrialStage.READING: "How far ahead each thread reads, and in how many streams",
    TrialStage.GPU_SPLIT: "How the layers are shared among the GPUs",
    TrialStage.THREADS: "How many decode, and how many read prompts",
    TrialStage.CORES: "Which CPUs the threads run on",
    TrialStage.BATCH: "Prompt tokens evaluated together",
    TrialStage.HUGE_PAGES: "Large pages for the weights",
    TrialStage.FLASH_ATTENTION: "Attention in one pass",
    TrialStage.LAZY_LOADING: "Reading large tables only when they are used",
    TrialStage.SPECULATION: "Guessing several tokens, and checking them at once",
    TrialStage.OFFLOADING: "The length at which prompts go to the GPU",
    TrialStage.POLLING: "Whether idle threads spin",
    TrialStage.KERNELS: "Fusing and repacking",
    TrialStage.CONFIRM: "Fresh, alternating runs, from which alone the verdict comes",
    TrialStage.SOAK: "Whether the gain holds when the machine is hot",
}


def stage_name(stage: TrialStage) -> str:
    return _STAGE_NAMES.get(stage) or capitalised(stage)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def goal_of(run: TuningRun) -> str:
    sequence_count = max(run.baseline.settings.sequence_count if run.baseline else 1, run.workload.clients)
    return describe_goal(run.goal, sequence_count, run.workload)


def provenance(run: TuningRun) -> str:
    """Which engine gave the figures, with what model and tests."""
    if run.profile and run.outcome:
        model = run.profile.model
        name = _model_name(model.name, model.synthetic) if model else "a model"
        engine = "the embedded engine" if run.profile.backend == "embedded" else "llama.cpp"
        subject = f"{name} on {run.outcome.build or engine}"
    elif run.plan:
        subject = _model_name(run.plan.model, run.plan.synthetic)
    else:
        return ""
    work = run.workload
    tests = f"prompts of {work.prompt_tokens:,} tokens and {work.decode_tokens} decoded, at depth {work.depth:,}"
    return f"{subject}: {tests}."


def _model_name(name: str, synthetic: bool) -> str:
    return f"{name} (synthetic)" if synthetic else name
