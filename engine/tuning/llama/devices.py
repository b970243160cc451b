"""The GPUs that a llama-server can use, by the names that it gives them."""

import re
from dataclasses import dataclass

_LISTED = re.compile(r"^\s*(\w+): (.+) \((\d+) MiB, (\d+) MiB free\)", re.MULTILINE)
_LOGGED = re.compile(r"using device (\w+) - (\d+) MiB free")
_NOT_GPUS = ("BLAS", "CPU")
_MIB = 2**20


@dataclass(frozen=True)
class Device:
    name: str
    free_bytes: int


def in_listing(text: str) -> dict[str, Device]:
    """From --list-devices."""
    return {name: Device(label, int(free) * _MIB) for name, label, total, free in _LISTED.findall(text) if int(total)}


def in_log(text: str) -> dict[str, Device]:
    """From what ik_llama.cpp prints as it starts to load a model."""
    return {name: Device(name, int(free) * _MIB) for name, free in _LOGGED.findall(text)}


def from_driver(visible: str | None) -> dict[str, Device]:
    """NVIDIA's cards, for a build that names none. They come in PCI order, which CUDA keeps for cards of one kind."""
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        if visible is not None:
            uuids = [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
            handles = [handles[index] for index in _visible_indices(visible, uuids)]
        return {
            f"CUDA{index}": Device(pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetMemoryInfo(handle).free)
            for index, handle in enumerate(handles)
        }
    except pynvml.NVMLError:
        return {}


def chosen(devices: dict[str, Device], device_option: str | None) -> list[Device]:
    names = device_option.split(",") if device_option else list(devices)
    return [devices[name] for name in names if name in devices and name not in _NOT_GPUS]


def _visible_indices(visible: str, uuids: list[str]) -> list[int]:
    """An entry is a number or the start of a UUID. CUDA stops at the first that names no card."""
    indices = []
    for entry in map(str.strip, visible.split(",")):
        matches = [
            index
            for index, uuid in enumerate(uuids)
            if entry == str(index) or (entry.startswith("GPU-") and uuid.startswith(entry))
        ]
        if len(matches) != 1:
            break
        indices += matches
    return indices
