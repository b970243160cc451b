"""The memory of what operations keep between tokens beside the KV cache."""

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.units import round_up
from rigtune.engine.kernels.codegen.records import LINE_BYTES
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.model.kv_layout import state_bytes
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Operation, Recurrence
from rigtune.engine.runtime.memory.regions import Allocator


class States:
    """A sequence's recurrent states come first, so that one copy saves them. The others are kept by position."""

    def __init__(self, plan: Plan, context: int, arrangement: Arrangement, allocator: Allocator) -> None:
        self._context = context
        self._offsets: dict[Operation, int] = {}
        self._sequence_bytes = 0
        for recurrence in plan.recurrences:
            self._place(recurrence)
        self.recurrent_bytes = self._sequence_bytes
        for operation in plan.operations:
            if not isinstance(operation, Recurrence) and state_bytes(operation, context):
                self._place(operation)

        nodes = tuple(dict.fromkeys(thread.memory_node for thread in arrangement.decode))
        size_bytes = arrangement.settings.sequence_count * self._sequence_bytes
        self._region = allocator.allocate(size_bytes, arrangement.policy_on(nodes))

    def offset_bytes(self, operation: Operation) -> int:
        return self._offsets[operation]

    def of_sequence(self, sequence_index: int) -> NDArray[np.uint8]:
        start = sequence_index * self._sequence_bytes
        return self._region.bytes[start : start + self._sequence_bytes]

    def _place(self, operation: Operation) -> None:
        self._offsets[operation] = self._sequence_bytes
        self._sequence_bytes += round_up(state_bytes(operation, self._context), LINE_BYTES)
