"""The store that keeps sequences in the host's memory, for the CPU's kernels."""

from collections.abc import Iterable

from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.model.kv_layout import KV_FORMATS
from rigtune.engine.plan.operations import Operation
from rigtune.engine.runtime.memory.blocks import BlockKind, PoolSize
from rigtune.engine.runtime.memory.kv_cache import KvCache
from rigtune.engine.runtime.memory.pool_size import caching_attentions
from rigtune.engine.runtime.memory.regions import Allocator
from rigtune.engine.runtime.memory.states import States


class HostStore:
    """`blocks.Store` explains the methods."""

    def __init__(
        self,
        operations: Iterable[Operation],
        size: PoolSize,
        arrangement: Arrangement,
        allocator: Allocator,
    ) -> None:
        operations = list(operations)
        kv_format = KV_FORMATS[arrangement.settings.kv_type]
        self.kv_cache = KvCache(caching_attentions(operations), size, kv_format, arrangement, allocator)
        self.states = States(operations, size, arrangement, allocator)

    def open_block(self, kind: BlockKind, block: int, chunk: int) -> None:
        self.kv_cache.blocks[kind].open(block, chunk)

    def copy_block(self, kind: BlockKind, source: int, target: int) -> None:
        self.kv_cache.blocks[kind].copy(source, target)

    def map_blocks(self, kind: BlockKind, slot: int, first_chunk: int, blocks: list[int]) -> None:
        self.kv_cache.blocks[kind].write_addresses(self.kv_cache.tables[slot], first_chunk, blocks)

    def copy_state(self, source_slot: int, target_slot: int, length: int) -> None:
        self.states.copy(source_slot, target_slot, length)
