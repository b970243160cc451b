"""The memory of what operations keep between tokens beside the KV cache."""

from rigtune.engine.base.units import round_up
from rigtune.engine.kernels.codegen.records import LINE_BYTES
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.model.kv_layout import state_bytes, state_spans
from rigtune.engine.plan.operations import Operation
from rigtune.engine.runtime.memory.blocks import PoolSize
from rigtune.engine.runtime.memory.regions import Allocator


class States:
    """A slot holds every operation's state, of one sequence or one checkpoint."""

    def __init__(
        self, operations: list[Operation], size: PoolSize, arrangement: Arrangement, allocator: Allocator
    ) -> None:
        self._context = size.context
        self._offsets: dict[Operation, int] = {}
        slot_bytes = 0
        for operation in operations:
            if size_bytes := state_bytes(operation, size.context):
                self._offsets[operation] = slot_bytes
                slot_bytes += round_up(size_bytes, LINE_BYTES)

        nodes = tuple(dict.fromkeys(thread.memory_node for thread in arrangement.decode))
        region = allocator.reserve(size.slots * slot_bytes, nodes)
        self._slots = region.bytes[: size.slots * slot_bytes].reshape(size.slots, slot_bytes)
        self.addresses = [region.address + slot * slot_bytes for slot in range(size.slots)]

    def offset_bytes(self, operation: Operation) -> int:
        return self._offsets[operation]

    def copy(self, source_slot: int, target_slot: int, length: int) -> None:
        for operation, offset in self._offsets.items():
            for span in state_spans(operation, self._context, length):
                part = slice(offset + span.start, offset + span.stop)
                self._slots[target_slot, part] = self._slots[source_slot, part]
