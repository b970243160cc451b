"""Where a model's bytes would lie, on each node beside the GPUs' share."""

from collections import Counter

from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.tuning.prediction.demand import Demand
from rigtune.engine.tuning.prediction.findings import GpuUse, Memory, NodeUse
from rigtune.engine.tuning.prediction.gpu_share import GpuShare
from rigtune.engine.tuning.prediction.rates.known import Rates

_SYSTEM_SHARE = 0.03  # of a node's memory, which the kernel and the desktop keep


def memory_of(demand: Demand, arrangement: Arrangement, share: GpuShare, rates: Rates) -> Memory:
    settings = arrangement.settings
    gpus = share.use if share.cards else GpuUse(capacity_bytes=sum(card.memory_bytes for card in rates.cards))
    on_host = demand.layers(stop=len(demand.order) - share.layers)
    copy_bytes = sum(count * layer.dense_bytes for layer, count in on_host)
    if not share.layers:
        copy_bytes += demand.output.dense_bytes
    if not gpus.is_resident:
        copy_bytes += demand.expert_bytes
    kv_bytes = sum(count * layer.kept_bytes(settings, on_gpus=False) for layer, count in on_host)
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
    short_bytes += gpus.short_bytes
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
        context=settings.context or 0,
    )


def _host_short_bytes(nodes: list[NodeUse], total_bytes: int, is_bound: bool, limit_bytes: int | None) -> int:
    """Pages that are not bound spill over to another node."""
    excesses = [
        node.needed_bytes - round(node.capacity_bytes * (1 - _SYSTEM_SHARE)) for node in nodes if node.capacity_bytes
    ]
    short_bytes = sum(max(0, excess) for excess in excesses) if is_bound else sum(excesses)
    return max(0, short_bytes, total_bytes - (limit_bytes or total_bytes))
