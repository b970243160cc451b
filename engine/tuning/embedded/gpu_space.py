"""The ways of using this machine's GPUs that are worth trying on the embedded engine."""

from dataclasses import dataclass, field, replace

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings
from rigtune.engine.cuda.cards import Card, choose_cards, named_among
from rigtune.engine.cuda.driver import NoGpuError
from rigtune.engine.expert_cache.banks import expert_bytes
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.machine.topology import Topology
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.runtime.gpu.layout import Layout, Room
from rigtune.engine.runtime.gpu.open_cards import cards_for, estimated_rooms
from rigtune.engine.runtime.memory_plan import check_memory, plan_memory
from rigtune.engine.tuning.search.space import Stage
from rigtune.engine.tuning.stages import TrialStage

_STREAMED_BATCHES = (4096, 2048, 1024, 512, 256)
_FAVOURED_SHARE = "2"  # against 1 for each other card


def rooms_to_tune(start: Settings, report: Report) -> dict[Card, Room]:
    cards = cards_for(start, report)  # what was asked for and cannot be had is an error
    if not cards and start.gpus != "none":
        try:
            cards = choose_cards(start.gpus)
        except NoGpuError:
            pass
        except InputError as error:
            report(Notice(f"No GPU is tried. {error}", "note"))
    return dict(zip(cards, estimated_rooms(cards), strict=True))


@dataclass(frozen=True)
class GpuSpace:
    """Every candidate is laid out as loading would, so none is tried that is known not to fit."""

    plan: Plan
    topology: Topology
    free: FreeMemory
    rooms: dict[Card, Room]
    prompt_tokens: int
    routing_is_real: bool  # synthetic routing says nothing of the cache that a real model needs
    _layouts: dict[Settings, Layout | InputError] = field(default_factory=dict, init=False, repr=False)

    def layout(self, settings: Settings) -> Layout:
        """Raises what loading would."""
        if settings not in self._layouts:
            try:
                self._layouts[settings] = self._lay_out(settings)
            except InputError as error:
                self._layouts[settings] = error
        layout = self._layouts[settings]
        if isinstance(layout, InputError):
            raise layout
        return layout

    def fits(self, settings: Settings) -> bool:
        try:
            self.layout(settings)
        except InputError:
            return False
        return True

    def stages(self) -> list[Stage[Settings]]:
        if not self.rooms:
            return []
        return [
            Stage(TrialStage.GPU, self.layer_counts),
            Stage(TrialStage.EXPERT_CACHE, self.cache_sizes),
            Stage(TrialStage.GPU_SPLIT, self.splits),
            Stage(TrialStage.OFFLOADING, self.streaming, (Phase.PROMPT,)),
        ]

    def layer_counts(self, settings: Settings) -> list[Settings]:
        """The most that fit, half of that, and none. Counts are spelt out, so a profile runs as it was measured."""
        on_the_cpu = replace(settings, gpu_layers="0", expert_cache="off", gpu_split=None, stream_from="auto")
        fullest = replace(settings, gpu_layers="auto", expert_cache="off")
        if not self.fits(fullest):
            return self._fitting([on_the_cpu])
        layout = self.layout(fullest)
        count = len(layout.division.layer_gpus)
        most = "all" if count == len({op.layer for op in self.plan.operations} - {None}) else str(count)
        candidates = [replace(fullest, gpu_layers=most, expert_cache="100%")] if layout.is_resident else []
        candidates += [replace(fullest, gpu_layers=layers) for layers in (most, str(count // 2))]
        return self._fitting([*candidates, on_the_cpu])

    def cache_sizes(self, settings: Settings) -> list[Settings]:
        """A smaller cache can win: uploads take host bandwidth, and the CPU waits for a GPU with most of the work."""
        filled = replace(settings, expert_cache="auto")
        if not self.routing_is_real or not self.fits(filled) or not self.layout(filled).banks:
            return []
        layout = self.layout(filled)
        size_bytes = sum(bank.size_bytes for bank in layout.banks)
        sizes = ["auto", "off", *(f"{size_bytes // share >> 10}KiB" for share in (2, 4))]
        if expert_bytes(layout.mixtures) / 10 < size_bytes:
            sizes.append("10%")
        return self._fitting([replace(settings, expert_cache=size) for size in sizes])

    def splits(self, settings: Settings) -> list[Settings]:
        """Cards differ in speed and in their links, which their free memory does not show."""
        cards = list(self.rooms)
        if len(cards) < 2 or not settings.asks_for_a_gpu:
            return []
        every = replace(settings, gpus=",".join(card.bus_id for card in cards)) if settings.gpus else settings
        candidates = [replace(every, gpu_split=None)]
        for favoured in cards:
            candidates.append(replace(settings, gpus=favoured.bus_id, gpu_split=None))
            shares = [_FAVOURED_SHARE if card is favoured else "1" for card in self._cards_of(every)]
            candidates.append(replace(every, gpu_split=",".join(shares)))
        return self._fitting(candidates)

    def streaming(self, settings: Settings) -> list[Settings]:
        """Each batch size is tried as the length from which to stream, so no shorter prompt does so unmeasured."""
        lengths = dict.fromkeys(min(batch, self.prompt_tokens) for batch in _STREAMED_BATCHES)
        candidates = self._fitting([replace(settings, batch=length, stream_from=str(length)) for length in lengths])
        streamed = [candidate for candidate in candidates if self.layout(candidate).stream_from]
        return [*streamed, replace(settings, stream_from="off")] if streamed else []

    def _fitting(self, candidates: list[Settings]) -> list[Settings]:
        return [candidate for candidate in dict.fromkeys(candidates) if self.fits(candidate)]

    def _cards_of(self, settings: Settings) -> list[Card]:
        if not settings.asks_for_a_gpu or not self.rooms:
            return []
        return named_among(settings.gpus, list(self.rooms)) if settings.gpus else list(self.rooms)

    def _lay_out(self, settings: Settings) -> Layout:
        arrangement = arrange(self.topology, settings)
        rooms = [self.rooms[card] for card in self._cards_of(settings)]
        layout = plan_memory(self.plan, arrangement, self.free, rooms)
        check_memory(layout, arrangement, self.free)
        return layout
