"""A machine that runs llama-server on a mixture of experts, with a GPU or without. Every trial is a load."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from benchmarks.rigs.embedded import Policy, saturating
from rigtune.engine.base.phase import Phase
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.search.space import Stage, ThreadCounts, thread_stages
from rigtune.engine.tuning.stages import TrialStage
from support.simulation import Conditions, Remembered

LAYERS = 60
_MICRO_BATCHES = (512, 2048, 4096)


@dataclass(frozen=True)
class ServerRig:
    name: str
    cores: int
    policies: dict[str, Policy]  # by "default", "distribute", "interleave" or "alone"
    load_modes: dict[tuple[str, str], float] = field(default_factory=dict)  # decoding's gain, by policy and mode
    sockets: int = 2
    gpu_room: int = 0  # in layers of experts, as estimated
    room_error: float = 0.0  # by which the GPU has less than that
    batch_room: float = 1.0  # that each 1024 tokens of a micro-batch take
    cache_gains: tuple[float, float] | None = None  # of an expert cache in place of layers: prompts and decoding
    flash_gains: tuple[float, float] = (1.0, 1.0)
    best_micro_batch: int = 512  # without a GPU
    smt_gain: float = 0.0
    prompt_tps: float = 200.0
    decode_tps: float = 12.0
    conditions: Conditions = field(default_factory=Conditions)
    workload: Workload = field(default_factory=lambda: Workload(5120))
    goal: str = "request"

    @cached_property
    def space(self):
        return Remembered(_Space(self))

    def speeds(self, settings, stage=""):
        name = _policy_of(settings)
        policy = self.policies.get(name, Policy())
        cores = self.cores_of(settings)
        micro_batch = settings.micro_batch or 512
        on_gpu = LAYERS - (settings.cpu_moe or LAYERS)
        needed = on_gpu + self.batch_room * micro_batch / 1024 * (3 if settings.flash_attention == "off" else 1)
        if not policy.fits or (self.gpu_room and needed > self.gpu_room - self.room_error):
            return "out of memory"

        used = settings.threads / cores
        decode = saturating(used / policy.saturation, 5) / (1 + policy.contention * max(0, used - policy.saturation))
        decode *= policy.decode * self.load_modes.get((name, settings.load_mode or "mmap"), 1)
        siblings = max(0, settings.batch_threads - cores) / cores
        prompt = min(settings.batch_threads, cores) / self.cores * (1 + self.smt_gain * siblings) * policy.prompt
        if self.gpu_room:
            cpu_share = 1 - on_gpu / LAYERS
            decode = 1 / (0.2 + 0.8 * cpu_share / decode)
            # Experts are sent to the GPU once for each micro-batch, faster from pinned memory.
            upload = 0.75 if settings.load_mode in ("none", "dio") else 1
            prompt = 1 / (0.15 + 0.02 / prompt + upload * cpu_share * 512 / micro_batch)
        else:
            prompt *= (min(micro_batch, self.best_micro_batch) / max(micro_batch, self.best_micro_batch)) ** 0.12
        if settings.moe_cache_mib:
            prompt *= self.cache_gains[0]
            decode *= self.cache_gains[1]
        if settings.flash_attention == "on":
            prompt *= self.flash_gains[0]
            decode *= self.flash_gains[1]
        return self.prompt_tps * prompt, self.decode_tps * decode

    def cores_of(self, settings):
        return self.cores // self.sockets if settings.cpus else self.cores

    def without_threads(self, settings):
        return replace(settings, threads=1, batch_threads=1)

    def most_threads(self, settings):
        return 2 * self.cores_of(settings)


def _policy_of(settings):
    if settings.cpus:
        return "alone"
    return "interleave" if settings.memory else settings.numa or "default"


class _Space:
    """The stages of llama-server's space, with layouts from an estimate that may be wrong."""

    def __init__(self, rig):
        self._rig = rig
        self.start = LlamaSettings(threads=rig.cores, batch_threads=rig.cores, cpu_moe=LAYERS if rig.gpu_room else None)

    def stages(self):
        def varied(name, values):
            return lambda settings: [replace(settings, **{name: value}) for value in values]

        micro_batches = () if self._rig.gpu_room else (None, 256, 1024, 2048, 128, 4096)
        return [
            Stage(TrialStage.GPU, self._layouts),
            Stage(TrialStage.PLACEMENT, self._placements),
            Stage(TrialStage.LOAD_MODE, varied("load_mode", (None, "none", "dio"))),
            *thread_stages(self.thread_counts, self.with_threads),
            Stage(TrialStage.BATCH, varied("micro_batch", micro_batches), (Phase.PROMPT,)),
            Stage(TrialStage.FLASH_ATTENTION, varied("flash_attention", ("on", "off"))),
        ]

    def phase_key(self, settings, phase):
        if phase == Phase.DECODE:
            return replace(settings, batch_threads=None, micro_batch=None)
        return replace(settings, threads=None)

    def thread_counts(self, settings):
        cores = self._rig.cores_of(settings)
        return ThreadCounts(cores, 2 * cores, 1 if settings.cpus else self._rig.sockets)

    def with_threads(self, settings, threads, batch_threads):
        return replace(settings, threads=threads, batch_threads=batch_threads)

    def full_context_tokens(self, settings):
        return 0

    def _layouts(self, settings):
        rig = self._rig
        layouts = []
        for size in _MICRO_BATCHES if rig.gpu_room else ():
            sized = replace(settings, micro_batch=size, moe_cache_mib=None)
            fitting = int(rig.gpu_room - rig.batch_room * size / 1024)
            layouts += [replace(sized, cpu_moe=LAYERS - max(0, fitting - slack)) for slack in (0, 2)]
            if rig.cache_gains:
                layouts.append(replace(sized, cpu_moe=LAYERS, moe_cache_mib=1024 * fitting))
        return layouts

    def _placements(self, settings):
        rig = self._rig
        if rig.sockets == 1:
            return []
        half = rig.cores // rig.sockets
        whole = replace(settings, cpus=None, memory=None, numa=None, threads=rig.cores, batch_threads=rig.cores)
        alone = replace(whole, numa="numactl", threads=half, batch_threads=half)
        return [
            replace(whole, numa="distribute"),
            replace(whole, numa="distribute", memory="interleave:0-1"),
            *(replace(alone, cpus=f"{n * half}-{(n + 1) * half - 1}", memory=f"bind:{n}") for n in range(2)),
            replace(whole, numa="numactl", memory="interleave:0-1"),
            whole,
        ]
