"""What a command reports while it works. With `--json`, each of these is one line."""

from collections.abc import Callable
from typing import Literal

import msgspec

from rigtune.engine.base.errors import Cause


class Event(msgspec.Struct, tag_field="event", frozen=True):
    pass


class Progress(Event, tag="progress", frozen=True):
    stage: str
    done: float
    total: float


class Notice(Event, tag="notice", frozen=True):
    message: str
    level: Literal["note", "warning"] = "warning"


class Text(Event, tag="text", frozen=True):
    """The next piece of an answer."""

    text: str


class Reasoning(Event, tag="reasoning", frozen=True):
    """The next piece of the reasoning before an answer."""

    text: str


class ExpertUse(Event, tag="expert_use", frozen=True):
    """How recent tokens were routed. The tables are by layer and expert, and packed since a model has thousands."""

    layers: list[int]
    use_per_mille: bytes  # little-endian uint16: of the tokens, those that chose it
    cached: bytes  # uint8: 1 if the cache holds it
    gpus: list[int | None]  # by layer: whose VRAM has its cached experts. All None if the cache is only imagined


class ExpertRates(msgspec.Struct, frozen=True):
    """Of the expert cache, over generated tokens."""

    hit_rate: float
    layer_hit_rates: dict[int, float]
    uploads_per_token: float
    pcie_bytes_per_second: float | None  # of the uploads
    source: str


class GpuHolding(msgspec.Struct, frozen=True):
    """What the engine keeps on one GPU."""

    bus_id: str  # its PCI address, as the kernel writes it: 0000:3b:00.0
    layers: tuple[int, ...] = ()  # those whose attention or cached experts are here
    weight_bytes: int = 0
    kv_bytes: int = 0
    cache_bytes: int = 0  # of the expert cache


class GpuWork(msgspec.Struct, frozen=True):
    """The engine's own account of its GPUs."""

    gpu_busy_share: float | None = None  # of the time, in which a GPU was computing
    gpu_wait_share: float | None = None  # of the time, in which the CPU waited for a GPU
    pcie_bytes_per_s: float | None = None  # both ways, over all GPUs
    holdings: list[GpuHolding] = []
    source: str = "measured: embedded engine"


class Sample(Event, tag="sample", frozen=True):
    """The engine's rates since the previous sample."""

    prompt_tps: float
    decode_tps: float
    node_bytes_per_second: dict[int, float] | None
    node_bytes_source: str
    experts: ExpertRates | None = None
    gpu_work: GpuWork | None = None


class Serving(Event, tag="serving", frozen=True):
    """The model is loaded, and requests will be answered."""

    url: str
    model: str = ""  # its name in /v1/models
    context: int | None = None  # in tokens, for each request
    backend: Literal["embedded", "llama.cpp"] = "embedded"
    is_tuned: bool = False  # whether it runs with a profile
    needs_key: bool = False
    has_experts: bool = False
    pid: int | None = None  # of a llama-server, for a monitor to watch


ProtocolName = Literal["chat", "completions", "responses", "messages"] | None  # llama-server does not tell
RequestState = Literal["waiting", "reading", "writing", "answered", "abandoned", "failed"]


class RequestStatus(msgspec.Struct, frozen=True, kw_only=True):
    """One request to the server, with none of its text. A figure is None until it is known."""

    number: int  # counts from 1, in order of arrival
    protocol: ProtocolName
    state: RequestState
    seconds: float  # from its arrival until now, or until its end
    client: str | None = None  # the first word of its User-Agent
    prompt_tokens: int | None = None
    reused_tokens: int | None = None  # of the prompt, found in the cache
    read_tokens: int | None = None  # of the prompt so far, with those reused
    generated_tokens: int = 0
    prompt_tps: float | None = None
    decode_tps: float | None = None


class Requests(Event, tag="requests", frozen=True):
    """The server's whole list, at most once a second, while it changes."""

    running: list[RequestStatus]
    waiting: list[RequestStatus]  # the next to run is first
    recent: list[RequestStatus]  # the last to end is first
    answered: int = 0  # since the server started


class Error(Event, tag="error", frozen=True, omit_defaults=True):
    message: str
    cause: Cause | None = None


Report = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The report of a caller that shows nothing."""
