"""The KV cache's memory. Each split of each head lives on the node whose threads read it while decoding."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, F16, KV_SPLITS, KvFormat, chunk_count, chunks_held
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Attention
from rigtune.engine.runtime.memory.regions import Allocator


class KvCache:
    """Kernels find a sequence's chunks through its table of addresses: [layers with a cache][chunks][KV heads]."""

    def __init__(
        self, plan: Plan, context: int, arrangement: Arrangement, allocator: Allocator, kv_format: KvFormat = F16
    ) -> None:
        self.format = kv_format
        # How many positions can be undone before some window's past has been overwritten.
        self.undoable_positions = context
        threads_by_node = Counter(thread.memory_node for thread in arrangement.decode)
        most_units = KV_SPLITS * max(attention.kv_heads for attention in plan.attentions)
        self._node_of_unit = _deal(threads_by_node, most_units)

        self._first_entries: dict[int | None, int] = {}  # by layer
        self._sequence_bytes = dict.fromkeys(threads_by_node, 0)  # by node
        nodes: list[int] = []
        offsets: list[int] = []
        for attention in plan.attentions:
            self._first_entries[attention.layer] = len(offsets)
            held = chunks_held(attention, context, arrangement.settings.batch)
            if held < chunk_count(context):
                self.undoable_positions = min(self.undoable_positions, held * CHUNK_POSITIONS - attention.window)
            held_nodes, held_offsets = self._place_chunks(attention, held)
            # Resizing repeats them, which makes a window's ring.
            entries = chunk_count(context) * attention.kv_heads
            nodes += np.resize(held_nodes, entries).tolist()
            offsets += np.resize(held_offsets, entries).tolist()
        self._entry_nodes = np.array(nodes, np.int64)
        self._entry_offsets = np.array(offsets, np.int64)

        sequences = arrangement.settings.sequence_count
        self.regions = {node: allocator.on_node(sequences * size, node) for node, size in self._sequence_bytes.items()}

    def chunk_table(self, sequence_index: int) -> NDArray[np.int64]:
        table = self._entry_offsets.copy()
        for node, region in self.regions.items():
            table[self._entry_nodes == node] += region.address + sequence_index * self._sequence_bytes[node]
        return table

    def first_entry(self, attention: Attention) -> int:
        return self._first_entries[attention.cache_layer]

    def units_on(self, node: int, attention: Attention) -> NDArray[np.int64]:
        """A unit is one split of one KV head, numbered split * kv_heads + head."""
        return np.flatnonzero(self._node_of_unit[: KV_SPLITS * attention.kv_heads] == node)

    def _place_chunks(self, attention: Attention, chunks: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the node of each chunk of each head, and its offset among a sequence's bytes on that node."""
        nodes = np.resize(self._node_of_unit[: KV_SPLITS * attention.kv_heads], chunks * attention.kv_heads)
        offsets = np.zeros(len(nodes), np.int64)
        chunk_bytes = self.format.chunk_bytes(attention)
        for node, used_bytes in self._sequence_bytes.items():
            count = int(np.count_nonzero(nodes == node))
            offsets[nodes == node] = used_bytes + np.arange(count) * chunk_bytes
            self._sequence_bytes[node] += count * chunk_bytes
        return nodes, offsets


def _deal(threads_by_node: Counter[int], units: int) -> NDArray[np.int64]:
    """Name a node for each unit, so that any first few are divided as the threads are."""
    turns = sorted(((turn + 0.5) / size, node) for node, size in threads_by_node.items() for turn in range(size))
    return np.resize([node for _, node in turns], units)
