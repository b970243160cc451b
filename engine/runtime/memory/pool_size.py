"""How many blocks and checkpoints a pool gets, and the bytes that they take."""

from collections.abc import Iterable
from dataclasses import replace

from rigtune.engine.base.settings import Settings
from rigtune.engine.model.kv_layout import (
    KV_FORMATS,
    UNDOABLE_POSITIONS,
    KvFormat,
    chunk_count,
    chunks_held,
    state_bytes,
    window_chunks,
)
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Attention, Operation
from rigtune.engine.runtime.memory.blocks import BlockKind, PoolSize

_CACHED_CONTEXTS = 8  # full ones. Shorter conversations are kept in greater numbers
_CHECKPOINTS_PER_CONVERSATION = 3  # where its turn began, where the answer opens, and its end
LEAST_CHECKPOINTS_PER_SEQUENCE = 2


def kind_of(attention: Attention, size: PoolSize) -> BlockKind:
    return BlockKind.WINDOW if 0 < attention.window <= size.window else BlockKind.FULL


def caching_attentions(operations: Iterable[Operation]) -> list[Attention]:
    return [operation for operation in operations if isinstance(operation, Attention) and operation.stores]


def pool_bytes(operations: Iterable[Operation], size: PoolSize, kv_format: KvFormat) -> int:
    """What a store for these operations takes once it is full."""
    operations = list(operations)
    total = size.slots * sum(state_bytes(operation, size.context) for operation in operations)
    for attention in caching_attentions(operations):
        total += size.blocks_of(kind_of(attention, size)) * attention.kv_heads * kv_format.chunk_bytes(attention)
    return total


def least_blocks(settings: Settings, context: int) -> int:
    if settings.kv_pool:
        return chunk_count(max(context, settings.kv_pool))
    return chunk_count(context) + settings.sequence_count - 1


def least_pool(plan: Plan, settings: Settings, context: int) -> PoolSize:
    """With this, any one sequence can fill its context, while the others wait."""
    blocks = least_blocks(settings, context)
    return _pool_of(plan, settings, context, blocks, LEAST_CHECKPOINTS_PER_SEQUENCE * settings.sequence_count)


def largest_pool(
    plan: Plan, settings: Settings, context: int, spare_bytes: int, operations: Iterable[Operation]
) -> PoolSize:
    """The largest that is of use, in which these operations take at most `spare_bytes` more than in the least."""
    operations = list(operations)
    kv_format = KV_FORMATS[settings.kv_type]
    least = least_pool(plan, settings, context)
    limit_bytes = pool_bytes(operations, least, kv_format) + spare_bytes
    conversations = settings.sequence_count + _CACHED_CONTEXTS
    more_blocks = 0 if settings.kv_pool else conversations * chunk_count(context) - least.blocks
    least_checkpoints = LEAST_CHECKPOINTS_PER_SEQUENCE * settings.sequence_count
    more_checkpoints = conversations * _CHECKPOINTS_PER_CONVERSATION - least_checkpoints
    for percent in range(100, 0, -1):
        blocks = least.blocks + more_blocks * percent // 100
        size = _pool_of(plan, settings, context, blocks, least_checkpoints + more_checkpoints * percent // 100)
        if pool_bytes(operations, size, kv_format) <= limit_bytes:
            return size
    return least


def _pool_of(plan: Plan, settings: Settings, context: int, blocks: int, checkpoints: int) -> PoolSize:
    size = PoolSize(context, settings.sequence_count, blocks)
    if any(state_bytes(operation, context) for operation in plan.operations):
        size = replace(size, has_state=True, checkpoints=checkpoints)
    # A window that spares no memory is kept whole, since any prefix of it can then be reused.
    narrow = [a.window for a in plan.attentions if chunks_held(a, context, settings.batch) < chunk_count(context)]
    if narrow:
        window = max(narrow)
        running = size.sequences * window_chunks(window, max(settings.batch, UNDOABLE_POSITIONS))
        size = replace(size, window=window, window_blocks=running + checkpoints * window_chunks(window, 0))
    return size
