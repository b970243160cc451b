"""The memory that a model will take under given settings, worked out before anything is loaded."""

from collections import Counter
from dataclasses import dataclass, replace

from rigtune.engine.base.errors import InputError, NotEnoughMemoryError
from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.model.kv_layout import KV_FORMATS
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.runtime.memory.blocks import PoolSize
from rigtune.engine.runtime.memory.pool_size import least_pool, pool_bytes
from rigtune.engine.runtime.memory.slicing import divide

DEFAULT_CONTEXT = 32768  # or a half, a quarter or an eighth of it, where memory is short
SHORT_CONTEXT = 4096
_CACHE_SHARE = 0.5  # of the memory that is left over, which the KV pool may grow into
_BYTES_PER_ACTIVATION = 6  # a float and its 8-bit code, with scales


def context_of(plan: Plan, settings: Settings) -> int:
    """If memory allows."""
    return settings.context or min(DEFAULT_CONTEXT, plan.trained_context)


def least_context(plan: Plan, settings: Settings) -> int:
    return settings.context or min(SHORT_CONTEXT, plan.trained_context)


@dataclass(frozen=True)
class Footprint:
    weight_bytes: int
    kv_bytes: int
    activation_bytes: int
    bound_bytes: dict[tuple[int, ...], int]  # by the set of nodes that must hold them

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes + self.kv_bytes + self.activation_bytes


def footprint(plan: Plan, arrangement: Arrangement) -> Footprint:
    """The least that it needs. A default context and the KV pool grow with the memory that is left."""
    settings = arrangement.settings
    context = least_context(plan, settings)
    layouts = divide(plan, arrangement)
    cache_bytes = _least_pool_bytes(plan, settings, context)
    threads = Counter(thread.memory_node for thread in arrangement.decode)
    bound_bytes = {
        home.nodes: layout.size_bytes + cache_bytes * sum(threads[node] for node in home.nodes) // threads.total()
        for home, layout in zip(arrangement.homes, layouts, strict=True)
        if home.policy.nodes
    }
    activation_bytes = activation_bytes_per_token(plan) * min(settings.batch, settings.sequence_count * context)
    return Footprint(sum(layout.size_bytes for layout in layouts), cache_bytes, activation_bytes, bound_bytes)


def activation_bytes_per_token(plan: Plan) -> int:
    buffers = {out for operation in plan.operations for out in operation.writes} - {plan.logits}
    return _BYTES_PER_ACTIVATION * sum(buffer.columns * buffer.rows_per_token for buffer in buffers)


def _least_pool_bytes(plan: Plan, settings: Settings, context: int) -> int:
    return pool_bytes(plan.operations, least_pool(plan, settings, context), KV_FORMATS[settings.kv_type])


def check_fit(needed: Footprint, settings: Settings, free: FreeMemory) -> None:
    if settings.memory_check is False:
        return
    free_bytes = {nodes: sum(free.node_bytes.get(node, 0) for node in nodes) for nodes in needed.bound_bytes}
    mirrored = settings.placement == "mirror" and len(needed.bound_bytes) > 1
    remedy = "Use row-split, which keeps one copy" if mirrored else "Free some memory, or choose a smaller model"
    if free.node_bytes and any(size > free_bytes[nodes] for nodes, size in needed.bound_bytes.items()):
        each = "; ".join(
            f"node {format_ids(nodes)} needs {format_bytes(size)} and has {format_bytes(free_bytes[nodes])} free"
            for nodes, size in needed.bound_bytes.items()
        )
        raise NotEnoughMemoryError(f"The weights do not fit as {settings.placement}: {each}. {remedy}.")
    if free.total_bytes is not None and needed.total_bytes > free.total_bytes:
        sizes = "--context or --parallel" if settings.sequence_count > 1 else "--context"
        if settings.kv_pool:
            sizes = f"--kv-pool or {sizes}"
        raise NotEnoughMemoryError(
            f"The model needs {format_bytes(needed.total_bytes)} ({format_bytes(needed.weight_bytes)} of weights, "
            f"{format_bytes(needed.kv_bytes)} of KV cache), and {format_bytes(free.total_bytes)} of memory is free. "
            f"{remedy}, or lower {sizes}."
        )


def spare_bytes(needed: Footprint, free: FreeMemory) -> int:
    """What the KV pool may take beyond the least. It is negative if even that does not fit."""
    left = [] if free.total_bytes is None else [free.total_bytes - needed.total_bytes]
    if free.node_bytes:
        for nodes, size in needed.bound_bytes.items():
            left.append((sum(free.node_bytes.get(node, 0) for node in nodes) - size) * len(needed.bound_bytes))
    return int(min(left, default=0) * _CACHE_SHARE)


def left_after(plan: Plan, arrangement: Arrangement, pool: PoolSize, free: FreeMemory) -> FreeMemory:
    """What a draft may take, once this model's pool is full."""
    needed = footprint(plan, arrangement)
    growth_bytes = pool_bytes(plan.operations, pool, KV_FORMATS[arrangement.settings.kv_type]) - needed.kv_bytes
    node_bytes = dict(free.node_bytes)
    for nodes, size in needed.bound_bytes.items():
        for node in node_bytes.keys() & nodes:
            node_bytes[node] -= (size + growth_bytes // len(needed.bound_bytes)) // len(nodes)
    total_bytes = None if free.total_bytes is None else free.total_bytes - needed.total_bytes - growth_bytes
    return FreeMemory(total_bytes, node_bytes)


def fitting_context(plan: Plan, arrangement: Arrangement, free: FreeMemory) -> int:
    """The context that was asked for, or else the longest default that leaves as much memory as it takes."""
    settings = arrangement.settings
    least = least_context(plan, settings)
    needed = footprint(plan, arrangement)
    limit_bytes = needed.kv_bytes + spare_bytes(needed, free)
    context = context_of(plan, settings)
    while context > least and _least_pool_bytes(plan, settings, context) > limit_bytes:
        context = max(least, context // 2)
    return context


def check_length(tokens: int, context: int) -> None:
    if tokens > context:
        raise InputError(f"{tokens} tokens do not fit in a context of {context}. Raise --context or use fewer tokens.")


def with_room_for(tokens: int, plan: Plan, settings: Settings) -> Settings:
    """Grow a context that was left to the engine until it holds a benchmark."""
    if settings.context is None and tokens > least_context(plan, settings):
        return replace(settings, context=tokens)
    check_length(tokens, context_of(plan, settings))
    return settings
