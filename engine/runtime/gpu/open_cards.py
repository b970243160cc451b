"""The cards that a runner has open. They outlast a change of settings, since pinning the weights again is slow."""

from contextlib import ExitStack

from rigtune.engine.base.errors import InputError, NotEnoughMemoryError, RigtuneError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.cuda.cards import Card, choose_cards
from rigtune.engine.cuda.device import Device
from rigtune.engine.cuda.driver import NoGpuError
from rigtune.engine.runtime.gpu.layout import Room
from rigtune.engine.runtime.memory.regions import Region


def cards_for(settings: Settings, report: Report) -> list[Card]:
    """What is merely `auto` does without a GPU where there is none."""
    if not settings.asks_for_a_gpu:
        return []
    try:
        return choose_cards(settings.gpus)
    except NoGpuError as error:
        if settings.gpu_layers not in ("0", "auto"):
            raise InputError(f"{error} Install the driver, or leave out --gpu-layers.") from error
        if settings.expert_cache not in ("off", "auto"):
            remedy = "Install the driver, or add --gpus none to see the hit rate that the cache would have."
            raise InputError(f"{error} {remedy}") from error
        report(Notice(f"{error} The model runs on the CPU.", "note"))
        return []


def estimated_rooms(cards: list[Card]) -> list[Room]:
    """What loading would find if it began now. Each card is opened for a moment, since that takes memory too."""
    rooms = []
    for card in cards:
        try:
            with Device(card) as device:
                rooms.append(Room(card.title, device.free_bytes()))
        except NotEnoughMemoryError:
            rooms.append(Room(card.title, free_bytes=0))
    return rooms


class OpenCards:
    def __init__(self) -> None:
        self._devices: dict[Card, Device] = {}
        self._contexts = ExitStack()
        self._pins = ExitStack()
        self._pinned: list[Region] = []

    def rooms(self, cards: list[Card]) -> list[Room]:
        for card in cards:
            if card not in self._devices:
                self._devices[card] = self._contexts.enter_context(Device(card))
        return [Room(card.title, self._devices[card].free_bytes()) for card in cards]

    def pin(self, card: Card, weights: list[Region], report: Report) -> None:
        if weights == self._pinned:
            return
        self._pinned = weights
        device = self._pins.enter_context(Device(card))
        try:
            for region in weights:
                device.pin(region.address, region.size_bytes)
        except RigtuneError:
            report(Notice("The driver refused to pin the weights, so experts reach the GPU more slowly."))

    def unpin(self) -> None:
        """Before the weights are freed."""
        self._pins.close()
        self._pinned = []

    def close(self) -> None:
        self.unpin()
        self._contexts.close()
