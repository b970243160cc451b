"""The cards that CUDA shows, which `CUDA_VISIBLE_DEVICES` may narrow, and the choice among them."""

import ctypes
import uuid
from dataclasses import dataclass

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.gpu_names import bus_id_of, parse_gpu_names
from rigtune.engine.cuda.driver import Driver, open_driver

OLDEST_CAPABILITY = (6, 1)  # the first with dp4a
MMA_CAPABILITY = (8, 0)
# Attributes of a device.
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_TEXT_BYTES = 256


@dataclass(frozen=True)
class Card:
    index: int  # CUDA's. NVML counts in its own way, so the two meet only by address or UUID
    name: str
    bus_id: str
    uuid: str
    capability: tuple[int, int]
    memory_bytes: int

    @property
    def title(self) -> str:
        return f"GPU {self.index} ({self.name} at {self.bus_id})"


def visible_cards() -> list[Card]:
    """It takes no memory on any of them."""
    driver = open_driver()
    return [_read_card(driver, index) for index in range(driver.result_of("cuDeviceGetCount"))]


def choose_cards(gpus: str | None) -> list[Card]:
    """`gpus` is the setting. Without it, cards that are too old are passed over, unless all are."""
    cards = visible_cards()
    if gpus:
        chosen = named_among(gpus, cards)
    else:
        chosen = [card for card in cards if card.capability >= OLDEST_CAPABILITY] or cards
    for card in chosen:
        if card.capability < OLDEST_CAPABILITY:
            major, minor = card.capability
            raise InputError(
                f"{card.title} has compute capability {major}.{minor}, and 6.1 is needed. Choose another with --gpus."
            )
    return chosen


def named_among(gpus: str, cards: list[Card]) -> list[Card]:
    return list(dict.fromkeys(_find(name, cards) for name in parse_gpu_names(gpus)))


def _find(name: str, cards: list[Card]) -> Card:
    found = [card for card in cards if name in (str(card.index), card.bus_id) or card.uuid.startswith(name)]
    if len(found) != 1:
        cause = f"Several GPUs begin {name}" if found else f"There is no GPU {name}"
        raise InputError(f"{cause}. Choose --gpus from {', '.join(card.title for card in cards)}.")
    return found[0]


def _read_card(driver: Driver, index: int) -> Card:
    handle = driver.result_of("cuDeviceGet", index)

    def text_from(function: str) -> str:
        text = ctypes.create_string_buffer(_TEXT_BYTES)
        driver.call(function, text, len(text), handle)
        return text.value.decode()

    identity = ctypes.create_string_buffer(16)
    driver.call("cuDeviceGetUuid", identity, handle)
    return Card(
        index=index,
        name=text_from("cuDeviceGetName"),
        bus_id=bus_id_of(text_from("cuDeviceGetPCIBusId")),
        uuid=f"GPU-{uuid.UUID(bytes=identity.raw)}",
        capability=(
            driver.result_of("cuDeviceGetAttribute", _CAPABILITY_MAJOR, handle),
            driver.result_of("cuDeviceGetAttribute", _CAPABILITY_MINOR, handle),
        ),
        memory_bytes=driver.result_of("cuDeviceTotalMem_v2", handle),
    )
