"""What a library needs of each header, kept on disk, since reading one takes a tenth of a second."""

import hashlib
import math
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from gguf.constants import LlamaFileType

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.files import cache_directory, json_bytes, write_text
from rigtune.engine.library.entries import Shape
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.prediction.demand import Demand, demand_of

_ENGINE = Path(__file__).parents[1]
# The code that decides what a summary says.
_SOURCE_PATTERNS = ("architectures/**/*.py", "model/layouts.py", "tuning/prediction/demand.py", "library/summaries.py")
_SPARE_SUMMARIES = 1000  # kept beside those in use, for a disk that is not mounted today
_FILE_TYPES = {int(kind): kind.name.partition("_")[2] for kind in LlamaFileType}


class Summary(msgspec.Struct, omit_defaults=True):
    name: str  # as the header gives it, if it does
    architecture: str
    quant: str
    fingerprint: str
    tensor_bytes: int
    shape: Shape
    demand: Demand | None  # None without layers
    missing_bytes: int = 0
    synthetic: bool = False
    is_companion: bool = False  # a projector, an adapter, an importance matrix or a bare vocabulary


class _Stored(msgspec.Struct):
    code: str
    summaries: dict[str, msgspec.Raw]
    format: Literal[1] = 1


def summarise(model: ModelFile) -> Summary:
    def number(key: str) -> int | None:
        value = model.metadata.get(f"{model.architecture}.{key}")
        return int(value) if isinstance(value, int) and value > 0 else None

    demand = None
    with suppress(InputError):
        demand = demand_of(model)
    parameters = 0
    idle_parameters = 0.0
    bytes_by_type: Counter[str] = Counter()
    for tensor in model.tensors.values():
        parameters += math.prod(tensor.shape)
        bytes_by_type[tensor.type] += tensor.size_bytes
        if demand and "_exps" in tensor.name:
            idle_parameters += math.prod(tensor.shape) * (1 - demand.expert_share)
    main_type = max(bytes_by_type, key=lambda name: bytes_by_type[name], default="")
    active_parameters = parameters - round(idle_parameters)
    return Summary(
        name="" if model.name == model.paths[0].stem else model.name,
        architecture=model.architecture,
        quant=_FILE_TYPES.get(model.metadata.get("general.file_type", -1), main_type),
        fingerprint=model.fingerprint,
        tensor_bytes=model.tensor_bytes,
        shape=Shape(
            parameters, active_parameters, number("block_count"), number("expert_count"), number("expert_used_count")
        ),
        demand=demand,
        missing_bytes=model.missing_bytes,
        synthetic=model.synthetic,
        is_companion=_is_companion(model),
    )


def _is_companion(model: ModelFile) -> bool:
    is_vocabulary = not model.tensors and "tokenizer.ggml.tokens" in model.metadata
    return is_vocabulary or model.architecture == "clip" or model.metadata.get("general.type") in ("adapter", "imatrix")


class Summaries:
    """By a key that changes whenever the file does. One that is damaged or out of date is simply made again."""

    def __init__(self, name: str) -> None:
        self._path = cache_directory() / f"{name}.json"
        self._code = _code_digest()
        self._spare: dict[str, msgspec.Raw] = {}
        self._used: dict[str, msgspec.Raw] = {}
        self._has_news = False
        with suppress(OSError, ValueError):
            stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
            if stored.code == self._code:
                self._spare = stored.summaries

    def get(self, key: str) -> Summary | None:
        if key in self._spare:
            self._used[key] = self._spare.pop(key)
        with suppress(KeyError, ValueError):
            return msgspec.json.decode(self._used[key], type=Summary)
        return None

    def put(self, key: str, summary: Summary) -> None:
        self._used[key] = msgspec.Raw(json_bytes(summary))
        self._has_news = True

    def save(self) -> None:
        if self._has_news:
            kept = self._used | dict(list(self._spare.items())[:_SPARE_SUMMARIES])
            with suppress(RigtuneError):  # a full or read-only cache costs only time
                write_text(self._path, msgspec.json.encode(_Stored(self._code, kept)).decode(errors="replace"))


def _code_digest() -> str:
    digest = hashlib.sha256()
    for pattern in _SOURCE_PATTERNS:
        for path in sorted(_ENGINE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
