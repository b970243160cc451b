"""Where a model's bytes would lie: the GPUs' share of it, and the rest on each node."""

from collections import Counter
from dataclasses import dataclass

from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.base.settings import Settings, size_in_bytes
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, KV_FORMATS, chunk_count, window_chunks
from rigtune.engine.model.layouts import TILE_ROWS
from rigtune.engine.runtime.memory.pool_size import LEAST_CHECKPOINTS_PER_SEQUENCE, least_blocks
from rigtune.engine.tuning.prediction.demand import Demand, Layer
from rigtune.engine.tuning.prediction.findings import GpuUse, Memory, NodeUse
from rigtune.engine.tuning.prediction.rates.known import Card, Rates

_GPU_MARGIN_BYTES = 3 * 2**29  # of each: its context, a batch's rows, and the desktop
_SYSTEM_SHARE = 0.03  # of a node's memory, which the kernel and the desktop keep


@dataclass(frozen=True)
class GpuShare:
    cards: tuple[Card, ...] = ()
    layers: int = 0  # the last ones, and the output matrix with them
    cache_bytes: int = 0

    def hit_rate(self, demand: Demand) -> float:
        """The least that a cache gets: routing is never quite even, and the cache keeps the experts used most."""
        return min(1.0, self.cache_bytes / demand.expert_bytes) if self.cache_bytes else 0.0


def kv_bytes_per_value(settings: Settings) -> float:
    return KV_FORMATS[settings.kv_type].value_tile_bytes / (TILE_ROWS * CHUNK_POSITIONS)


def cards_of(settings: Settings, cards: list[Card]) -> tuple[Card, ...]:
    if settings.gpus == "none":
        return ()
    return tuple(card for card in cards if not settings.gpus or card.index in parse_ids(settings.gpus))


def asked_share(demand: Demand, settings: Settings, cards: list[Card]) -> GpuShare:
    chosen = cards_of(settings, cards)
    if not chosen or settings.expert_cache == "off":
        return GpuShare()
    cache_bytes = min(demand.expert_bytes, size_in_bytes(settings.expert_cache, demand.expert_bytes))
    return GpuShare(chosen, 0, cache_bytes)


def fullest_share(demand: Demand, settings: Settings, cards: tuple[Card, ...]) -> GpuShare:
    """As many layers as fit, and experts in the room that is left."""
    room_bytes = _room_bytes(cards) - demand.output.dense_bytes
    sizes = [layer.dense_bytes + _kept_bytes(layer, settings) for layer in demand.kinds]
    layers = 0
    for kind in reversed(demand.order):
        if sizes[kind] > room_bytes:
            break
        room_bytes -= sizes[kind]
        layers += 1
    return GpuShare(cards, layers, min(demand.expert_bytes, room_bytes)) if layers else GpuShare()


def memory_of(demand: Demand, arrangement: Arrangement, share: GpuShare, rates: Rates) -> Memory:
    settings = arrangement.settings
    gpus = GpuUse(share.layers, expert_cache_bytes=share.cache_bytes)
    gpus.capacity_bytes = sum(card.memory_bytes for card in share.cards or rates.cards)
    if share.layers:
        on_gpus = demand.layers(start=-share.layers)
        gpus.dense_bytes = demand.output.dense_bytes + sum(count * layer.dense_bytes for layer, count in on_gpus)
        gpus.kv_bytes = sum(count * _kept_bytes(layer, settings) for layer, count in on_gpus)
    copy_bytes = demand.weight_bytes - gpus.dense_bytes
    kv_bytes = sum(count * _kept_bytes(layer, settings) for layer, count in demand.layers()) - gpus.kv_bytes
    batch = min(settings.batch, settings.sequence_count * (settings.context or settings.batch))
    activation_bytes = demand.activation_bytes_per_token * batch

    needed: Counter[int] = Counter()
    for home in arrangement.homes:
        for node in home.nodes:
            needed[node] += round(copy_bytes * home.share / len(home.nodes))
    weight_bytes = needed.total()
    for node, count in Counter(thread.memory_node for thread in arrangement.decode).items():
        needed[node] += (kv_bytes + activation_bytes) * count // len(arrangement.decode)
    allowed = [node for node in rates.topology.nodes if node.id in rates.topology.allowed_memory_nodes]
    nodes = [NodeUse(node.id, needed[node.id], node.memory_bytes) for node in allowed]

    total_bytes = weight_bytes + kv_bytes + activation_bytes
    is_bound = any(home.policy.nodes for home in arrangement.homes)
    short_bytes = _host_short_bytes(nodes, total_bytes, is_bound, rates.memory_limit_bytes)
    short_bytes += max(0, gpus.needed_bytes - _room_bytes(share.cards))
    return Memory(
        weight_bytes=weight_bytes,
        kv_bytes=kv_bytes,
        activation_bytes=activation_bytes,
        total_bytes=total_bytes,
        fits=not short_bytes,
        short_bytes=short_bytes,
        mirrored=len(arrangement.homes) > 1 and not arrangement.rows_are_split,
        nodes=nodes,
        gpus=gpus,
    )


def _host_short_bytes(nodes: list[NodeUse], total_bytes: int, is_bound: bool, limit_bytes: int | None) -> int:
    """Pages that are not bound spill over to another node."""
    excesses = [
        node.needed_bytes - round(node.capacity_bytes * (1 - _SYSTEM_SHARE)) for node in nodes if node.capacity_bytes
    ]
    short_bytes = sum(max(0, excess) for excess in excesses) if is_bound else sum(excesses)
    return max(0, short_bytes, total_bytes - (limit_bytes or total_bytes))


def _room_bytes(cards: tuple[Card, ...]) -> int:
    return sum(max(0, card.memory_bytes - _GPU_MARGIN_BYTES) for card in cards)


def _kept_bytes(layer: Layer, settings: Settings) -> int:
    """The KV cache and recurrent state in the least pool that the engine accepts."""
    context = settings.context or 0
    sequences = settings.sequence_count
    checkpoints = LEAST_CHECKPOINTS_PER_SEQUENCE * sequences
    chunks = least_blocks(settings, context)
    if layer.window and window_chunks(layer.window, settings.batch) < chunk_count(context):
        chunks = sequences * window_chunks(layer.window, settings.batch) + checkpoints * window_chunks(layer.window, 0)
    values = 0 if layer.borrows_kv else chunks * CHUNK_POSITIONS * layer.kv_values
    state_bytes = layer.state_bytes + context * layer.state_bytes_per_position
    return round(values * kv_bytes_per_value(settings)) + (sequences + checkpoints) * state_bytes
