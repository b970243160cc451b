"""A library, as plain data."""

from typing import Literal

import msgspec

from rigtune.engine.base.events import Event
from rigtune.engine.tuning.prediction.findings import Prediction

Source = Literal["folder", "huggingface", "lmstudio", "ollama", "llama.cpp", "hub"]  # "hub" is not downloaded
SOURCE_TITLES: dict[Source, str] = {
    "folder": "Folders",
    "huggingface": "Hugging Face",
    "lmstudio": "LM Studio",
    "ollama": "Ollama",
    "llama.cpp": "llama.cpp",
    "hub": "Not downloaded",
}


class Place(msgspec.Struct, frozen=True):
    source: Source
    folder: str
    remembered: bool = False


class Measured(msgspec.Struct):
    """The best of the latest tuning run on this machine."""

    decode_tps: float | None
    prompt_tps: float | None
    gain: float | None  # over the baseline, where one was confirmed
    depth: int
    backend: str
    settings: str  # in words
    run: int | None  # in the history


class Shape(msgspec.Struct, frozen=True):
    parameters: int
    active_parameters: int  # that a token uses
    layers: int | None
    experts: int | None
    experts_used: int | None

    def describe(self) -> str:
        if self.experts:
            return f"MoE · {_count(self.active_parameters)} of {_count(self.parameters)} active"
        return f"Dense · {_count(self.parameters)}"


class Entry(msgspec.Struct, kw_only=True):
    """One file or all the shards of one, or else whatever could not be read."""

    path: str  # of the first shard; hf:OWNER/REPO/FILE on the hub
    source: Source
    model: str  # the same for each quant of one model
    quant: str = ""
    where: str = ""  # its folder, repository or Ollama tag
    architecture: str | None = None
    tensor_bytes: int | None = None
    fits: bool | None = None
    tuned: bool = False
    error: str | None = None
    shards: int = 1
    modified_at: float = 0.0
    synthetic: bool = False
    shape: Shape | None = None
    unsupported_reason: str | None = None  # why only llama.cpp can run it
    unavailable: str | None = None  # why there is no predicted speed
    measured: Measured | None = None
    prediction: Prediction | None = None
    local_path: str | None = None  # of a file on the hub that is here already

    @property
    def decode_tps(self) -> float | None:
        """Measured, or else predicted."""
        if self.measured:
            return self.measured.decode_tps
        return self.prediction.decode_tps if self.prediction else None


class Repository(msgspec.Struct):
    name: str
    downloads: int | None
    gated: bool


class Quants(Event, tag="quants", frozen=True):
    """A repository's files. They come again whenever one more has been predicted."""

    repository: str
    models: list[Entry]


def _count(parameters: int) -> str:
    if parameters >= 10e9:
        return f"{parameters / 1e9:.0f}B"
    if parameters >= 1e9:
        return f"{parameters / 1e9:.1f}B"
    return f"{parameters / 1e6:.0f}M" if parameters >= 1e6 else f"{parameters / 1e3:.0f}K"
