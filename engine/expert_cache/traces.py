"""Reads recorded routing: a NumPy array of tokens x layers x used, or what LLAMA_MOE_CACHE_TRACE writes."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import InputError

MAX_TRACE_BYTES = 2**28
MAX_EXPERTS = 4096
MAX_LAYERS = 1024
MAX_USED = 64
_LLAMA_MAGIC = b"MCT1"
_NUMPY_MAGIC = b"\x93NUM"


@dataclass(frozen=True)
class Trace:
    choices: NDArray[np.int32]  # [tokens][layers][used]
    experts: int
    layers: list[int]


def read_trace(path: Path) -> Trace:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_TRACE_BYTES:
                raise ValueError(f"it is larger than {MAX_TRACE_BYTES >> 20} MiB")
            magic = file.read(4)
            if magic == _LLAMA_MAGIC:
                return _llama_trace(file.read(MAX_TRACE_BYTES))
        if magic != _NUMPY_MAGIC:
            raise ValueError("it is neither a .npy file nor llama.cpp's trace")
        return _checked(np.load(path, mmap_mode="r"))
    except OSError as error:
        raise InputError(f"Cannot read the trace {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # NumPy evaluates a damaged header, and raises whatever that does
        cause = "it is cut short" if isinstance(error, struct.error) else str(error).partition("\n")[0][:200]
        raise InputError(f"The trace {path} is malformed: {cause}. Record it again.") from error


def _checked(choices: NDArray[Any], experts: int = 0, layers: list[int] | None = None) -> Trace:
    if choices.ndim != 3 or choices.dtype.kind not in "iu" or not choices.size:
        raise ValueError(
            f"it holds {choices.dtype} of shape {choices.shape}, not whole numbers, tokens x layers x used"
        )
    if choices.shape[1] > MAX_LAYERS or choices.shape[2] > MAX_USED or experts > MAX_EXPERTS:
        raise ValueError(f"it exceeds {MAX_LAYERS} layers, {MAX_EXPERTS} experts or {MAX_USED} used")
    if choices.min() < 0 or choices.max() >= (experts or MAX_EXPERTS):
        raise ValueError(f"an expert lies outside 0 to {(experts or MAX_EXPERTS) - 1}")
    if not np.diff(np.sort(choices)).all():
        raise ValueError("a token uses an expert twice in one layer")
    ids = np.array(choices, np.int32, order="C")
    return Trace(ids, experts or int(ids.max()) + 1, layers or list(range(ids.shape[1])))


def _llama_trace(data: bytes) -> Trace:
    at = experts = 0

    def take(form: str) -> tuple[Any, ...]:
        nonlocal at
        values = struct.unpack_from(f"<{form}", data, at)
        at += struct.calcsize(f"<{form}")
        return values

    *_, group_count = take("3I")
    for _ in range(group_count):  # each: device, experts and layers, then their shares and the sizes of their tensors
        _, count, layer_count = take("3I")
        experts = max(experts, count)
        (tensor_count,) = take(f"{4 * layer_count + 40}xI")
        take(f"{8 * tensor_count}x")
    sweeps: list[dict[int, bytes]] = []  # of the layers, by one generated token each
    previous = MAX_LAYERS
    while at + 12 <= len(data):
        layer, used, count = take("3i")
        if used < 1 or count < 0 or count % used:
            raise ValueError(f"a record has {count} experts in rows of {used}")
        if layer <= previous or not sweeps:
            sweeps.append({})
        if count == used and at + 4 * count <= len(data):
            sweeps[-1][layer] = data[at : at + 4 * count]
        previous = layer
        at += 4 * count
    # A prompt leaves at most its last layer here, and a server that was killed leaves half a sweep.
    layers = max(map(sorted, [{}, *sweeps]), key=lambda seen: len(seen))
    if not layers:
        raise ValueError("it holds no generated token")
    whole = [[np.frombuffer(sweep[layer], "<i4") for layer in layers] for sweep in sweeps if list(sweep) == layers]
    return _checked(np.array(whole), experts, layers)
