"""What operations keep between tokens beside the KV cache, and the way back to an earlier position."""

from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.units import round_up
from rigtune.engine.kernels.codegen.simd import LINE_BYTES
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, chunk_count, chunks_held, state_bytes
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Operation
from rigtune.engine.runtime.memory.regions import Allocator

_BOOKMARKS = 2


class States:
    def __init__(self, plan: Plan, context: int, arrangement: Arrangement, allocator: Allocator) -> None:
        keepers = [op for op in dict.fromkeys([*plan.recurrences, *plan.operations]) if state_bytes(op, context)]
        offsets = [0, *accumulate(round_up(state_bytes(op, context), LINE_BYTES) for op in keepers)]
        nodes = tuple(dict.fromkeys(seat.memory_node for seat in arrangement.decode))
        self._region = allocator.allocate(offsets[-1], arrangement.policy_on(nodes))
        self._offsets = dict(zip(keepers, offsets, strict=False))
        self._recurrent = self._region.bytes[: offsets[sum(op in self._offsets for op in plan.recurrences)]]
        self._bookmarks: dict[int, NDArray[np.uint8]] = {}
        held = ((a, chunks_held(a, context, arrangement.settings.batch)) for a in plan.attentions)
        slacks = (count * CHUNK_POSITIONS - a.window for a, count in held if count < chunk_count(context))
        self._slack = min(slacks, default=context)  # positions that can be undone before a window's past is gone
        self._furthest = 0

    def address_of(self, operation: Operation) -> int:
        return self._region.address + self._offsets.get(operation, 0)

    def bookmark(self, position: int) -> None:
        for stale in sorted(self._bookmarks)[: 1 - _BOOKMARKS]:
            del self._bookmarks[stale]
        self._bookmarks[position] = self._recurrent.copy()

    def rewind(self, position: int, wanted: int) -> int:
        """Go back as little further than `wanted` as can be done, and return where that is."""
        self._furthest, reached = max(self._furthest, position), wanted
        if len(self._recurrent) and wanted < position:
            reached = max((at for at in self._bookmarks if at <= wanted), default=0)
            if reached:
                self._recurrent[:] = self._bookmarks[reached]
        if reached == 0 or self._furthest - reached > self._slack:
            self._furthest = reached = 0
        self._bookmarks = {at: state for at, state in self._bookmarks.items() if at <= reached}
        return reached
