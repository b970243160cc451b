"""The KV cache. Each span of each head lives on the node whose threads read it while decoding."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.model.kv_layout import SPANS, chunk_bytes, chunk_count, chunks_held
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Attention, Rope
from rigtune.engine.runtime.memory.regions import Allocator
from rigtune.engine.runtime.memory.weights import Weights


class KvCache:
    def __init__(
        self, plan: Plan, context: int, arrangement: Arrangement, allocator: Allocator, weights: Weights
    ) -> None:
        threads = Counter(seat.memory_node for seat in arrangement.decode)
        self._owners = _deal(threads, SPANS * max(attention.kv_heads for attention in plan.attentions))
        self._chunks: dict[int, NDArray[np.int64]] = {}
        used_bytes = dict.fromkeys(threads, 0)
        owners = {}
        for attention in plan.attentions:
            # Entry chunk * kv_heads + head belongs to unit span * kv_heads + head.
            held = chunks_held(attention, context, arrangement.settings.batch)
            owner = np.resize(self._owners[: SPANS * attention.kv_heads], held * attention.kv_heads)
            offsets = np.zeros(len(owner), np.int64)
            for node in threads:
                count = int(np.count_nonzero(owner == node))
                offsets[owner == node] = used_bytes[node] + np.arange(count) * chunk_bytes(attention)
                used_bytes[node] += count * chunk_bytes(attention)
            entries = chunk_count(context) * attention.kv_heads
            self._chunks[attention.layer], owners[attention.layer] = (
                np.resize(offsets, entries),
                np.resize(owner, entries),
            )
        self.regions = {node: allocator.on_node(size_bytes, node) for node, size_bytes in used_bytes.items()}
        for layer, offsets in self._chunks.items():
            for node, region in self.regions.items():
                offsets[owners[layer] == node] += region.address
        ropes = {operation.rope for operation in plan.operations if isinstance(operation, Attention)}
        self.rope_tables = {rope: _rope_table(rope, context, weights) for rope in ropes}

    def chunk_table_address(self, attention: Attention) -> int:
        return self._chunks[attention.layer].ctypes.data

    def units_on(self, node: int, attention: Attention) -> NDArray[np.int64]:
        return np.flatnonzero(self._owners[: SPANS * attention.kv_heads] == node)


def _deal(threads: Counter[int], count: int) -> NDArray[np.int64]:
    """Name a node for each unit, so that any first few are divided as the threads are."""
    turns = sorted(((turn + 0.5) / size, node) for node, size in threads.items() for turn in range(size))
    return np.resize([node for _, node in turns], count)


def _rope_table(rope: Rope, context: int, weights: Weights) -> NDArray[np.float32]:
    """Return, for each position, the cosines and then the sines of its angles."""
    radians = np.array(rope.radians_per_position)
    if rope.divisors:
        radians /= weights.vectors[rope.divisors][0, : len(radians)]
    positions, table = np.arange(context), np.empty((context, 2, len(radians)), np.float32)
    for pair, step in enumerate(radians):
        table[:, 0, pair] = rope.magnitude * np.cos(positions * step)
        table[:, 1, pair] = rope.magnitude * np.sin(positions * step)
    return table
