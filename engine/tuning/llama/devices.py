"""The GPUs that a llama-server can use, by the names that it gives them."""

import re
from dataclasses import dataclass, replace

_LISTED = re.compile(r"^\s*(\w+): (.+) \((\d+) MiB, (\d+) MiB free\)", re.MULTILINE)
_LOGGED = re.compile(r"using device (\S+) - (\d+) MiB free")
_LOGGED_CARD = re.compile(r"Device (\d+): (.+), compute capability")
_NOT_GPUS = ("BLAS", "CPU")
_MIB = 2**20


@dataclass(frozen=True)
class Device:
    name: str  # as --device takes it
    label: str
    free_bytes: int
    buffer: str  # its name in -ot, and in the log's sizes

    @property
    def is_remote(self) -> bool:
        return self.name.startswith("RPC")


def in_listing(text: str) -> list[Device]:
    """From --list-devices, in the order in which a server takes them: those on a network come first."""
    devices: list[Device] = []
    for name, label, total_mib, free_mib in _LISTED.findall(text):
        device = Device(name, label, int(free_mib) * _MIB, buffer=name)
        if device.is_remote:  # its label is its server's address, and its buffer is numbered within that server
            device = replace(device, buffer=f"RPC{sum(other.label == label for other in devices)}[{label}]")
        if int(total_mib) and name not in _NOT_GPUS:
            devices.append(device)
    return sorted(devices, key=lambda device: not device.is_remote)


def in_log(text: str) -> list[Device]:
    """From what ik_llama.cpp prints as it starts to load a model. With --rpc it takes some twice, and the CPU too."""
    labels = {f"CUDA{number}": label for number, label in _LOGGED_CARD.findall(text)}
    return [Device(name, labels.get(name, ""), int(free_mib) * _MIB, name) for name, free_mib in _LOGGED.findall(text)]


def from_driver(visible: str | None) -> list[Device]:
    """NVIDIA's cards, for a build that names none. They come in PCI order, which CUDA keeps for cards of one kind."""
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        if visible is not None:
            uuids = [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
            handles = [handles[index] for index in _visible_indices(visible, uuids)]
        devices = []
        for index, handle in enumerate(handles):
            name = f"CUDA{index}"
            free_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).free
            devices.append(Device(name, pynvml.nvmlDeviceGetName(handle), free_bytes, buffer=name))
        return devices
    except pynvml.NVMLError:
        return []


def chosen(devices: list[Device], device_option: str | None) -> list[Device]:
    by_name = {device.name: device for device in devices if device.name not in _NOT_GPUS}
    names = device_option.split(",") if device_option else list(by_name)
    return [by_name[name] for name in names if name in by_name]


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
