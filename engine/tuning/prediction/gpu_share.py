"""The GPUs' part of a model: by the engine's own account where its plan is at hand, and otherwise roughly."""

from dataclasses import dataclass, field, replace

from rigtune.engine.base.events import Report
from rigtune.engine.base.gpu_names import parse_gpu_names
from rigtune.engine.base.settings import Settings, size_in_bytes
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.machine.memory.free_memory import read_free_memory
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.runtime.gpu.account import usable_bytes
from rigtune.engine.runtime.gpu.layout import Layout, streamed_from
from rigtune.engine.runtime.gpu.open_cards import cards_for, estimated_rooms
from rigtune.engine.runtime.memory_plan import plan_memory
from rigtune.engine.tuning.prediction.demand import Demand
from rigtune.engine.tuning.prediction.findings import CardUse, GpuUse
from rigtune.engine.tuning.prediction.rates.cards import Card

_DRIVERS_SHARE = 0.02  # of a card's memory, roughly


@dataclass(frozen=True)
class GpuShare:
    cards: tuple[Card, ...] = ()
    use: GpuUse = field(default_factory=GpuUse)
    stream_from: int | None = None  # tokens in a prompt's batch, from which experts are sent to the GPUs

    @property
    def layers(self) -> int:
        """The last ones, and the output matrix with them."""
        return self.use.layers

    def hit_rate(self, demand: Demand) -> float:
        """The least that a cache gets: routing is never quite even, and the cache keeps the experts used most."""
        return min(1.0, self.use.expert_cache_bytes / demand.expert_bytes) if demand.expert_bytes else 0.0


def accounted_share(
    plan: Plan, arrangement: Arrangement, known: list[Card], report: Report
) -> tuple[GpuShare, Settings]:
    """What loading would allocate if it began now, and the settings with the context that it would choose."""
    chosen = cards_for(arrangement.settings, report)
    layout = plan_memory(plan, arrangement, read_free_memory(), estimated_rooms(chosen))
    if not layout.gpus:
        return GpuShare(), layout.settings
    by_address = {card.bus_id: card for card in known}
    cards = tuple(by_address[chosen[gpu].bus_id] for gpu in layout.gpus)
    uses = [_card_use(layout, gpu) for gpu in layout.gpus]
    resident_bytes = sum(m.slot_bytes * m.routing.experts for m in layout.mixtures) if layout.is_resident else 0
    use = GpuUse(
        layers=len(layout.division.layer_gpus),
        dense_bytes=sum(each.weight_bytes for each in uses) - resident_bytes,
        kv_bytes=sum(each.kv_bytes for each in uses),
        expert_cache_bytes=sum(each.cache_bytes for each in uses) + resident_bytes,
        total_bytes=sum(each.total_bytes for each in uses),
        capacity_bytes=sum(card.memory_bytes for card in cards),
        short_bytes=sum(max(0, -layout.spare_bytes(gpu)) for gpu in layout.gpus),
        is_resident=layout.is_resident,
        cards=uses,
    )
    return GpuShare(cards, use, layout.stream_from), layout.settings


def _card_use(layout: Layout, gpu: int) -> CardUse:
    account = layout.accounts[gpu]
    return CardUse(
        title=layout.rooms[gpu].title,
        weight_bytes=account.weight_bytes,
        kv_bytes=account.kv_bytes,
        work_bytes=account.work_bytes,
        cache_bytes=account.cache_bytes,
        stream_bytes=account.stream_bytes,
        total_bytes=account.total_bytes,
        free_bytes=layout.rooms[gpu].free_bytes,
    )


def cards_of(settings: Settings, cards: list[Card]) -> tuple[Card, ...]:
    if settings.gpus == "none":
        return ()
    names = parse_gpu_names(settings.gpus or "")
    return tuple(card for card in cards if not names or any(map(card.is_named, names)))


def filling(settings: Settings) -> Settings:
    """With as many layers on the GPUs as fit, and experts in the room that is left."""
    return replace(settings, gpu_layers="auto", expert_cache="auto", gpus=None, gpu_split=None)


def rough_share(demand: Demand, settings: Settings, cards: tuple[Card, ...]) -> GpuShare:
    """From a summary alone, on cards that nothing else uses, as if they were one."""
    if not cards or not settings.asks_for_a_gpu:
        return GpuShare()
    room_bytes = sum(max(0, usable_bytes(round(card.memory_bytes * (1 - _DRIVERS_SHARE)))) for card in cards)
    work_bytes = len(cards) * settings.batch * demand.activation_bytes_per_token
    is_sized = settings.expert_cache not in ("off", "auto")
    cache_bytes = min(demand.expert_bytes, size_in_bytes(settings.expert_cache, demand.expert_bytes)) if is_sized else 0

    kept_bytes = [layer.kept_bytes(settings, on_gpus=True) for layer in demand.kinds]
    most_layers = len(demand.order) if settings.gpu_layers in ("all", "auto") else int(settings.gpu_layers)
    layers = 0
    dense_bytes = 0
    kv_bytes = 0
    for kind in demand.order[::-1][:most_layers]:
        layer_bytes = demand.kinds[kind].dense_bytes + (0 if layers else demand.output.dense_bytes)
        with_it = work_bytes + cache_bytes + dense_bytes + kv_bytes + layer_bytes + kept_bytes[kind]
        if settings.gpu_layers == "auto" and with_it > room_bytes:
            break
        layers += 1
        dense_bytes += layer_bytes
        kv_bytes += kept_bytes[kind]

    left_bytes = room_bytes - work_bytes - dense_bytes - kv_bytes
    has_every_layer = layers == len(demand.order)
    takes_experts_too = settings.gpu_layers == "auto" and has_every_layer and demand.expert_bytes <= left_bytes
    if settings.expert_cache == "auto" or (takes_experts_too and not is_sized):
        cache_bytes = min(demand.expert_bytes, max(0, left_bytes))
    if not layers and not cache_bytes:
        return GpuShare()
    use = GpuUse(
        layers=layers,
        dense_bytes=dense_bytes,
        kv_bytes=kv_bytes,
        expert_cache_bytes=cache_bytes,
        total_bytes=work_bytes + dense_bytes + kv_bytes + cache_bytes,
        capacity_bytes=sum(card.memory_bytes for card in cards),
        short_bytes=max(0, cache_bytes - left_bytes),
        is_resident=has_every_layer and 0 < demand.expert_bytes == cache_bytes,
    )
    return GpuShare(cards, use, streamed_from(settings, demand.expert_share) if layers else None)
