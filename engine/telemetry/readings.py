"""What is read off the machine, as plain data that needs no kernel to read. None is never zero: it is unavailable."""

import re
from typing import Annotated, Literal

import msgspec

from rigtune.engine.base.events import Event, ExpertRates, GpuWork
from rigtune.engine.base.units import counted
from rigtune.engine.telemetry.actions import Action, for_window
from rigtune.engine.telemetry.sources.problem import SourceError

# Other work disturbs a measurement once it keeps this many CPUs busy, and this share of the measuring threads' number.
_DISTURBING_CPUS = 0.3
_DISTURBING_SHARE = 0.02
_PUBLIC_PROGRAM = "llama-server"  # a name that tells nothing of its user
_PRIVATE_PATH = re.compile(r"(?<!\w)/(?!sys|proc|dev)[^\s']+")

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
UnixTime = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


def is_estimate(source: str) -> bool:
    """A source is its kind, such as "measured" or "replayed, estimated", then a colon and the method."""
    return source.partition(":")[0].endswith("estimated")


def without_paths(text: str) -> str:
    """All but the kernel's, since a folder often bears its user's name."""
    return _PRIVATE_PATH.sub("a path", text)


def is_disturbing(other_cpus: float, threads: int) -> bool:
    return other_cpus >= max(_DISTURBING_CPUS, _DISTURBING_SHARE * threads)


class Unavailable(msgspec.Struct, frozen=True):
    reason: str
    remedy: str = ""
    action: Action | None = None  # which the remedy ends with

    @classmethod
    def of(cls, error: SourceError) -> "Unavailable":
        return cls(error.reason, error.remedy, error.action)

    @property
    def unlockable(self) -> bool:
        return self.action == "unlock"

    def for_window(self) -> str:
        return for_window(str(self), self.action)

    def __str__(self) -> str:
        return f"{self.reason} {self.remedy}".strip()


class Cell(msgspec.Struct):
    cpu_node: int | None
    memory_node: int
    bytes_per_second: float | None
    source: str = "measured"
    latency_ns: float | None = None


class CurvePoint(msgspec.Struct):
    threads: int
    bytes_per_second: float


class Bandwidth(msgspec.Struct):
    matrix: list[Cell]
    total_bytes_per_second: float
    threads: int
    thread_curve: list[CurvePoint] = []
    measured_at: str = ""
    other_cpus: float | None = None  # kept busy by other processes, in the busiest step

    @property
    def is_disturbed(self) -> bool:
        return is_disturbing(self.other_cpus or 0, self.threads)

    @property
    def ceiling_bytes_per_second(self) -> float:
        """The most that was read. Fewer threads than all can be faster, and so can a moment with less disturbance."""
        rates = [point.bytes_per_second for point in self.thread_curve]
        rates += [cell.bytes_per_second for cell in self.matrix if cell.bytes_per_second]
        return max([self.total_bytes_per_second, *rates])

    def describe(self) -> str:
        ceiling = f"{self.ceiling_bytes_per_second / 1e9:.1f} GB/s"
        total = f"{self.total_bytes_per_second / 1e9:.1f} GB/s"
        sentences = [f"{total} in all, with {counted(self.threads, 'thread')} reading from their own nodes."]
        if ceiling != total:
            sentences.append(f"Fewer threads read {ceiling}.")
        if self.is_disturbed:
            sentences.append(self.describe_disturbance())
        else:
            sentences.append(f"{ceiling} is the ceiling that decoding is compared with.")
        return " ".join(sentences)

    def describe_disturbance(self) -> str:
        return (
            f"The machine was busy: other work took {self.other_cpus:.1f} CPUs while bandwidth was measured, so the "
            f"ceiling is at least {self.ceiling_bytes_per_second / 1e9:.1f} GB/s. Measure again when it is idle."
        )


class Traffic(msgspec.Struct):
    scope: str  # node or socket
    id: int
    bytes_per_second: float
    source: str

    @property
    def place(self) -> str:
        return f"{self.scope} {self.id}"

    @property
    def is_estimated(self) -> bool:
        return is_estimate(self.source)


class DimmReading(msgspec.Struct):
    label: str
    celsius: float | None
    socket: int | None = None
    limit_celsius: float | None = None  # the sensor's own alarm, which is no throttle point
    source: str = "measured: BMC"


class GpuReading(msgspec.Struct):
    index: int  # for people. It is the address or the UUID that identifies a card
    bus_id: str
    name: str
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    load: float | None = None
    watts: float | None = None
    celsius: float | None = None
    throttle_reasons: list[str] | None = None
    link_generation: int | None = None
    max_link_generation: int | None = None
    link_width: int | None = None
    max_link_width: int | None = None
    sent_bytes_per_second: float | None = None
    received_bytes_per_second: float | None = None
    source: str = "measured: NVML"
    lost: bool = False  # it has stopped answering, and `source` says how
    uuid: str | None = None


class CoreReading(msgspec.Struct):
    cpus: tuple[int, ...]
    node: int | None
    load: Share | None  # of its busiest CPU
    busy_cpus: float  # the loads of its CPUs, added up
    hz: float | None = None
    throttled: bool | None = None


class ProcessReading(msgspec.Struct):
    pid: int
    name: str
    busy_cpus: float
    disk_bytes_per_second: float | None
    own_bytes: dict[int, int] | None = None  # by node
    model_bytes: dict[int, int] | None = None  # by node: cached pages of mapped GGUF files
    policies: list[str] = []
    uses_cuda: bool = False


class TokenRates(msgspec.Struct):
    prompt_tps: float | None
    decode_tps: float | None
    source: str


Cause = Literal[
    "memory-controller",
    "competing-process",
    "cpu-throttle",
    "hotter-socket",
    "dimm-heat",
    "recovers-after-rest",
    "unknown",
]


class Drop(msgspec.Struct):
    """A lasting fall in bandwidth under steady load."""

    place: str
    cause: Cause
    began_at: UnixTime
    after_seconds: float  # of load
    before_bytes_per_second: float
    after_bytes_per_second: float
    dimm: str | None = None  # the hottest, when it began
    celsius: float | None = None

    @property
    def is_explained(self) -> bool:
        """Outside a soak, a drop that nothing explains is most likely a change in the work."""
        return self.cause != "unknown"

    @property
    def is_memory_throttle(self) -> bool:
        return self.cause in ("memory-controller", "dimm-heat", "recovers-after-rest")

    def describe(self) -> str:
        heat = f" {self.dimm} was at {self.celsius:.0f} °C when it began." if self.celsius else ""
        verdict = {
            "memory-controller": f"The memory controller counted throttled cycles.{heat}",
            "competing-process": "Other work started to use the CPUs at that time.",
            "cpu-throttle": "The CPU slowed down at that time, so the DIMMs are not suspected.",
            "hotter-socket": "A socket with hotter DIMMs slowed at that time, and this one waits for it.",
            "dimm-heat": f"Suspected DIMM throttling.{heat}",
            "recovers-after-rest": "It recovered after a rest: suspected DIMM throttling, with no sensor to show it.",
            "unknown": "No reading explains it.",
        }[self.cause]
        rates = f"{self.before_bytes_per_second / 1e9:.1f} to {self.after_bytes_per_second / 1e9:.1f} GB/s"
        return f"Bandwidth of {self.place} fell from {rates} after {self.after_seconds:.0f} s of load. {verdict}"


class Limits(Event, tag="limits", frozen=True):
    """What samples are compared with. It comes before them, and again when it changes."""

    node_sockets: dict[int, int | None] = {}
    ceilings: dict[str, float] = {}  # bytes per second, by place
    total_bytes_per_second: float | None = None
    throttle_celsius: float | None = None
    disturbed: bool = False  # the ceilings were measured on a busy machine, so the true ones may be higher


class MachineSample(Event, tag="sample", frozen=True):
    time: UnixTime
    bandwidth: list[Traffic] = []
    dimms: list[DimmReading] = []
    gpus: list[GpuReading] = []
    links: list[Traffic] = []  # what each socket sends to the others
    cache_hit_rate: float | None = None  # of the last level
    throttled_cycles_per_second: dict[int, float] = {}  # by socket
    cores: list[CoreReading] = []
    process: ProcessReading | None = None
    workload_cpus: float | None = None  # kept busy by that process, or by Rigtune's engine or soak
    tokens: TokenRates | None = None
    experts: ExpertRates | None = None
    drops: list[Drop] = []  # those recognised with this sample
    unavailable: dict[str, Unavailable] = {}  # by panel
    gpu_work: GpuWork | None = None
    weight_bytes: dict[int, int] = {}  # by node: where the embedded engine's weights lie
    free_bytes: dict[int, int] = {}  # by node, with the cache that the kernel can reclaim

    @property
    def total_bytes_per_second(self) -> float:
        return sum(part.bytes_per_second for part in self.bandwidth)

    @property
    def model_bytes(self) -> dict[int, int]:
        """By node. Of another program only the whole is known, most of which is its model."""
        if self.weight_bytes or not self.process:
            return self.weight_bytes
        own = self.process.own_bytes or {}
        mapped = self.process.model_bytes or {}
        return {node: own.get(node, 0) + mapped.get(node, 0) for node in sorted(own.keys() | mapped.keys())}

    def anonymous(self) -> "MachineSample":
        """For files that are sent to others: without names of programs, paths, or the cards' UUIDs."""
        replace = msgspec.structs.replace
        process = self.process
        if process and process.name != _PUBLIC_PROGRAM:
            process = replace(process, name="process")
        problems = {panel: replace(why, reason=without_paths(why.reason)) for panel, why in self.unavailable.items()}
        gpus = [replace(gpu, uuid=None) for gpu in self.gpus]
        return replace(self, process=process, unavailable=problems, gpus=gpus)

    def hottest_dimm(self, socket: int | None = None) -> DimmReading | None:
        """Of one socket, as far as the sensors' names tell."""
        near = [dimm for dimm in self.dimms if dimm.celsius and (socket is None or dimm.socket in (None, socket))]
        return max(near, key=lambda dimm: dimm.celsius or 0, default=None)
