"""Made-up tuning runs of a two-socket rig, for the window to draw."""

import random
from dataclasses import replace

import msgspec

from rigtune.engine.base.settings import Settings
from rigtune.engine.measuring.speeds import StepCost, Workload
from rigtune.engine.tuning.findings import DepthPoint, Rank, TradePoint
from rigtune.engine.tuning.llama.findings import AnswerChange, DeviceUse, LayerRun, Layout, Part
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import Contribution, Outcome, Trial, TuningPlan
from rigtune.engine.tuning.stages import TrialStage
from rigtune.engine.tuning.store.history import History, Setup
from rigtune.engine.tuning.store.profile import MachineIdentity, ModelIdentity, Profile

GIB = 2**30
LIMIT_TPS = 43.1
TRIAL_SECONDS = 50
MODEL = ModelIdentity("Made-up <b>235B</b>", "model", "/models/made-up.gguf", synthetic=True)
PLAN = TuningPlan(
    model=MODEL.name,
    synthetic=True,
    trials=14,
    budget_seconds=1800,
    memory_bytes=110 * GIB,
    stages={"placement": 4, "threads": 3, "batch": 1, "huge pages": 1, "expert cache": 3},
    node_bytes={"0": 70 * GIB, "1": 40 * GIB},
    goal="decode",
    soak_seconds=600,
)
BASELINE = Settings(threads=44, huge_pages=False, expert_cache="20GiB")
_SPLIT = replace(BASELINE, placement="row-split")
_THREADS = replace(_SPLIT, threads=36, batch_threads=44)
_HUGE = replace(_THREADS, huge_pages=True)
WINNER = replace(_HUGE, expert_cache="35GiB")
_SEARCH = [  # the stage, the settings, and their decode speed
    (TrialStage.BASELINE, BASELINE, 22.0),
    (TrialStage.PLACEMENT, _SPLIT, 26.1),
    (TrialStage.PLACEMENT, replace(BASELINE, placement="interleave"), 23.4),
    (TrialStage.PLACEMENT, replace(BASELINE, placement="mirror"), None),
    (TrialStage.PLACEMENT, replace(BASELINE, nodes="0"), 14.2),
    (TrialStage.THREADS, replace(_SPLIT, threads=22), 24.6),
    (TrialStage.THREADS, _THREADS, 26.8),
    (TrialStage.THREADS, replace(_SPLIT, threads=88, cores="smt"), 24.1),
    (TrialStage.BATCH, replace(_THREADS, batch=1024), 26.6),
    (TrialStage.HUGE_PAGES, _HUGE, 27.3),
    (TrialStage.EXPERT_CACHE, replace(_HUGE, expert_cache="off"), 15.9),
    (TrialStage.EXPERT_CACHE, replace(_HUGE, expert_cache="10GiB"), 22.6),
    (TrialStage.EXPERT_CACHE, WINNER, 35.8),
]


def trials():
    noise = random.Random(1)
    pairs = [(TrialStage.CONFIRM, BASELINE, 22.0), (TrialStage.CONFIRM, WINNER, 35.7)] * 8
    soak = [(TrialStage.SOAK, WINNER, 35.5)] * 6
    made = []
    for number, (stage, settings, decode_tps) in enumerate([*_SEARCH, *pairs, *soak], 1):
        trial = Trial(stage=stage, settings=settings, ended_seconds=number * TRIAL_SECONDS)
        if decode_tps:
            runs = [decode_tps * noise.gauss(1, 0.012) for _ in range(2)]
            trial = trial.with_runs([72 + 3.5 * run for run in runs], runs)
            trial.memory_bytes = int((110 if settings == BASELINE else 112.5) * GIB)
            trial.observed_placement = "50% on node 0 and 50% on node 1"
        else:
            trial.error = "The weights do not fit twice."
        if settings.cores == "smt":
            trial.marks = ["DIMM C2 throttled"]
        made.append(trial)
    return made


def _confirmed(settings, decode_tps, weights_ms, waiting_ms):
    costs = [
        StepCost("experts", weights_ms / 1e3, waiting_ms / 1e3, 2 * GIB),
        StepCost("attention", 0.0037, 0, GIB // 8),
        StepCost("norm", 0.0007, 0, 0),
    ]
    last = next(trial for trial in reversed(trials()) if trial.settings == settings)
    last.breakdown = {"decode": costs}
    return last.with_runs([72 + 3.5 * decode_tps], [decode_tps])


def profile(**changes):
    """`changes` are to its outcome."""
    winner = _confirmed(WINNER, 35.7, 23.2, 0.4)
    gains = {
        "placement row-split": 0.186,
        "decode threads 36": 0.027,
        "huge pages on": 0.019,
        "expert cache 35GiB": 0.31,
    }
    outcome = Outcome(
        verdict="faster",
        goal="decode",
        gain=0.623,
        gain_interval=(0.59, 0.66),
        hot_gain=0.61,
        pairs=8,
        baseline=_confirmed(BASELINE, 22.0, 32.1, 9.0),
        best=winner,
        challenger=winner,
        contributions=[Contribution(change, gain) for change, gain in gains.items()],
        ceiling_share=35.7 / LIMIT_TPS,
        workload=Workload(),
        trials=trials(),
    )
    outcome = msgspec.structs.replace(outcome, **changes)
    machine = MachineIdentity("A made-up rig", "machine")
    return Profile(settings=outcome.best.settings, model=MODEL, machine=machine, measurements=outcome)


def _layout(*runs):
    """Each run is its count of layers, and the devices of its dense part and of its experts' gate, up and down."""
    layers = []
    for count, *devices in runs:
        parts = [
            Part(kind, device, count * GIB // 3)
            for kind, device in zip(("dense", "gate", "up", "down"), devices, strict=True)
        ]
        layers.append(LayerRun(sum(run.count for run in layers), count, parts))
    card = {"label": "Made-up GPU", "weight_bytes": 19 * GIB, "used_bytes": 22 * GIB, "free_bytes": 23 * GIB}
    devices = [DeviceUse(name="CUDA0", source="load log", **card), DeviceUse(name="CUDA1", source="formula", **card)]
    return Layout(devices=[*devices, DeviceUse(name="CPU", weight_bytes=72 * GIB)], layers=layers)


def profile_with_every_finding():
    def rank(build, decode_tps, gain, behind):
        return Rank(
            build=build,
            backend="llama.cpp",
            changes="decode threads 36",
            prompt_tps=5.5 * decode_tps,
            decode_tps=decode_tps,
            gain=gain,
            gain_interval=(gain - 0.03, gain + 0.03),
            behind=behind,
            behind_interval=(behind - 0.03, behind + 0.03),
        )

    gpu0, gpu1, cpu = "CUDA0", "CUDA1", "CPU"
    return profile(
        ranking=[
            rank("llama.cpp 9300", 35.7, 0.62, 0),
            rank("llama.cpp 9222", 35.3, 0.6, -0.01),
            rank("ik 4100", 30, 0.36, -0.16),
        ],
        depth_curve=[
            DepthPoint(
                side=side, depth=depth, prompt_tps=5 * tps / (1 + depth / 3e4), decode_tps=tps / (1 + depth / 6e4)
            )
            for side, tps in (("baseline", 22), ("best", 35.7))
            for depth in (0, 4096, 16384, 30000)
        ],
        trade=[
            TradePoint(changes="expert cache 35GiB", prompt_tps=196, decode_tps=35.7, from_read_per_written=0),
            TradePoint(changes="batch 4096", prompt_tps=410, decode_tps=29, from_read_per_written=2.4),
        ],
        baseline_layout=_layout((47, gpu0, cpu, cpu, cpu), (47, gpu1, cpu, cpu, cpu)),
        best_layout=_layout(
            (14, gpu0, gpu0, gpu0, gpu0),
            (1, gpu0, gpu0, gpu0, cpu),
            (32, gpu0, cpu, cpu, cpu),
            (15, gpu1, gpu1, gpu1, gpu1),
            (32, gpu1, cpu, cpu, cpu),
        ),
        answer_change=AnswerChange(
            changes="KV type q8_0",
            tokens=4096,
            kl_divergence=0.0021,
            same_top_share=0.98,
            method="made up",
        ),
    )


def record(build, decode_tps=35.7, state="finished"):
    """Add a run to the history."""
    made = profile(build=build)
    made.measurements.best = msgspec.structs.replace(made.measurements.best, decode_tps=decode_tps)
    request = TuningRequest(embedded=BASELINE, goal="decode")
    run = History().begin(Setup(request, made.model, made.machine, build))
    History().end(run, state, made if state == "finished" else None)
