"""What a server's log says of its GPUs: the buffers that it made on each, and where it ran out of memory."""

import re
from collections import Counter
from dataclasses import dataclass

from rigtune.engine.tuning.llama.devices import Device

_MIB = 2**20
_OUT_OF_MEMORY = re.compile(
    r"^.*(?:(?:failed|unable) to allocate (?!.*pinned)|cudaMalloc failed|error: out of memory|OutOfDeviceMemory).*",
    re.MULTILINE,
)
_CURRENT_DEVICE = re.compile(r"(?:on device|current device:) (\d+)")


@dataclass(frozen=True)
class Buffers:
    weight_bytes: Counter[str]
    used_bytes: Counter[str]  # with the KV cache and all else

    @classmethod
    def of(cls, log: str, gpus: list[Device]) -> "Buffers":
        buffers = cls(Counter(), Counter())
        for gpu in gpus:
            lines = re.findall(rf" {re.escape(gpu.buffer)} +([A-Za-z ]*?) ?(?:buffer )?size = +([\d.]+) MiB", log)
            # A compute buffer is logged again whenever it is reserved again.
            computing = {line for line in lines if line[0] == "compute"}
            for _, mib in [*computing, *(line for line in lines if line not in computing)]:
                buffers.used_bytes[gpu.name] += round(float(mib) * _MIB)
            weights = [mib for purpose, mib in lines if purpose in ("model", "")]
            for mib in weights[:1]:  # a second is a draft model's
                buffers.weight_bytes[gpu.name] = round(float(mib) * _MIB)
        return buffers


def exhausted(log: str, gpus: list[Device]) -> list[Device]:
    """The GPUs that ran out of memory. Where the log blames no device, any of them may have."""
    failures = "\n".join(_OUT_OF_MEMORY.findall(log))
    if not failures:
        return []
    if named := [gpu for gpu in gpus if f" {gpu.buffer} " in failures]:
        return named
    if re.search(r" (CPU\w*|\w+_Host) buffer", failures):
        return []
    numbers = _CURRENT_DEVICE.findall(log)
    return [gpu for gpu in gpus if not gpu.is_remote and re.sub(r"\D", "", gpu.name) in numbers] or gpus


def bus_ids(log: str) -> dict[str, str]:
    """By a GPU's name, its PCI address."""
    found = re.findall(r"using device (\w+) \(.*\) \((\w{4}:\w{2}:\w{2}\.\d)\)", log)
    return {name: address.lower() for name, address in found}
