"""The GPUs that the engine can use, with the peak rates that follow from their clocks and links."""

from contextlib import suppress
from dataclasses import dataclass, replace

import pynvml

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.gpu_names import bus_id_of
from rigtune.engine.cuda.cards import OLDEST_CAPABILITY, visible_cards

_LANE_BYTES_PER_SECOND = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}  # by PCIe generation


@dataclass(frozen=True)
class Card:
    """A rate is None where the driver does not give what it follows from."""

    index: int  # CUDA's
    name: str
    memory_bytes: int
    bytes_per_second: float | None = None
    products_per_second: float | None = None
    link_bytes_per_second: float | None = None
    layer_seconds: float = 0.0  # that a layer's kernels take however little they do
    is_measured: bool = False  # all but the link
    bus_id: str = ""
    uuid: str = ""

    def is_named(self, name: str) -> bool:
        return name in (str(self.index), self.bus_id) or self.uuid.startswith(name)


def read_cards() -> list[Card]:
    try:
        usable = [card for card in visible_cards() if card.capability >= OLDEST_CAPABILITY]
    except RigtuneError:  # there is no driver, or no GPU
        return []
    cards = {
        card.bus_id: Card(card.index, card.name, card.memory_bytes, bus_id=card.bus_id, uuid=card.uuid)
        for card in usable
    }
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):  # in its own order
            gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
            bus_id = bus_id_of(pynvml.nvmlDeviceGetPciInfo(gpu).busId)
            if bus_id in cards:
                cards[bus_id] = _with_peaks(cards[bus_id], gpu)
    return list(cards.values())


def _with_peaks(card: Card, gpu: object) -> Card:
    with suppress(pynvml.NVMLError):
        transfers_per_second = 2e6 * pynvml.nvmlDeviceGetMaxClockInfo(gpu, pynvml.NVML_CLOCK_MEM)  # two a cycle
        core_hz = 1e6 * pynvml.nvmlDeviceGetMaxClockInfo(gpu, pynvml.NVML_CLOCK_SM)
        card = replace(
            card,
            bytes_per_second=transfers_per_second * pynvml.nvmlDeviceGetMemoryBusWidth(gpu) / 8,
            products_per_second=core_hz * pynvml.nvmlDeviceGetNumGpuCores(gpu),
        )
    with suppress(pynvml.NVMLError, KeyError):
        lane = _LANE_BYTES_PER_SECOND[pynvml.nvmlDeviceGetMaxPcieLinkGeneration(gpu)]
        card = replace(card, link_bytes_per_second=lane * pynvml.nvmlDeviceGetMaxPcieLinkWidth(gpu))
    return card
