"""NVIDIA GPUs, through the driver's management library."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import pynvml

from rigtune.engine.base.gpu_names import bus_id_of
from rigtune.engine.machine.gpus import Gpu
from rigtune.engine.telemetry.readings import GpuReading
from rigtune.engine.telemetry.sources.problem import SourceError

_THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "heat",
    0x40: "heat (hardware)",
    0x80: "power brake",
}
_REMEDIES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: ("No NVIDIA driver is installed.", "If there is such a GPU, install it."),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: ("The NVIDIA driver is not loaded.", "Try sudo modprobe nvidia."),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: ("The NVIDIA driver was updated while in use.", "Reboot."),
    pynvml.NVML_ERROR_NO_PERMISSION: ("The GPUs may not be read.", "Check the permissions of /dev/nvidia*."),
}
_CHECK = "Check nvidia-smi and sudo dmesg."


class Nvml:
    def __init__(self, listed: Sequence[Gpu] = ()) -> None:
        """A card takes the number of the listed GPU at its address: in a container, NVML counts only those granted."""
        self._numbers = {gpu.bus_id: gpu.index for gpu in listed}
        self._started = False
        self._identities: dict[int, GpuReading] = {}  # kept, since a lost GPU no longer tells its name

    def read(self) -> list[GpuReading]:
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise SourceError(*_REMEDIES.get(error.value, (f"The NVIDIA driver failed: {error}.", _CHECK))) from error
        if not count:
            raise SourceError("The NVIDIA driver finds no GPU.", _CHECK)
        return [self._read_gpu(index) for index in range(count)]

    def _read_gpu(self, index: int) -> GpuReading:
        try:
            gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
            if index not in self._identities:
                bus_id = bus_id_of(pynvml.nvmlDeviceGetPciInfo(gpu).busId)
                number = self._numbers.get(bus_id, index)
                name = pynvml.nvmlDeviceGetName(gpu)
                self._identities[index] = GpuReading(number, bus_id, name, uuid=pynvml.nvmlDeviceGetUUID(gpu))
            return msgspec.structs.replace(self._identities[index], **_figures(gpu))
        except pynvml.NVMLError as error:
            identity = self._identities.get(index, GpuReading(index, "", "NVIDIA GPU"))
            return msgspec.structs.replace(identity, source=f"unavailable: {error}", lost=True)


def _figures(gpu: object) -> dict[str, Any]:
    def ask(*names: str, of: tuple[int, ...] = (), then: Callable[[Any], Any] = int) -> Any:
        """Each figure may be missing alone, and some calls have an older name."""
        for name in names:
            try:
                return then(getattr(pynvml, f"nvmlDeviceGet{name}")(gpu, *of))
            except pynvml.NVMLError as error:
                if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
                    raise
        return None

    def reasons(mask: int) -> list[str]:
        return [reason for bit, reason in _THROTTLE_REASONS.items() if mask & bit]

    memory = ask("MemoryInfo", then=lambda info: info)
    return {
        "memory_used_bytes": memory and memory.used,
        "memory_total_bytes": memory and memory.total,
        "load": ask("UtilizationRates", then=lambda rates: rates.gpu / 100),
        "watts": ask("PowerUsage", then=lambda milliwatts: milliwatts / 1000),
        "celsius": ask("Temperature", "TemperatureV", of=(pynvml.NVML_TEMPERATURE_GPU,)),
        "throttle_reasons": ask("CurrentClocksEventReasons", "CurrentClocksThrottleReasons", then=reasons),
        "link_generation": ask("CurrPcieLinkGeneration"),
        "max_link_generation": ask("MaxPcieLinkGeneration"),
        "link_width": ask("CurrPcieLinkWidth"),
        "max_link_width": ask("MaxPcieLinkWidth"),
        "sent_bytes_per_second": ask("PcieThroughput", of=(0,), then=lambda kib: kib * 1024),
        "received_bytes_per_second": ask("PcieThroughput", of=(1,), then=lambda kib: kib * 1024),
    }
