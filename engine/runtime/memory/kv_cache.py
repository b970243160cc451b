"""The KV cache's memory. Each split of each head lives on the node whose threads read it while decoding."""

import ctypes
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.units import round_up
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.machine.memory.pages import PAGE_BYTES
from rigtune.engine.model.kv_layout import KV_SPLITS, KvFormat, chunk_count
from rigtune.engine.plan.operations import Attention
from rigtune.engine.runtime.memory.blocks import BlockKind, Ids, PoolSize
from rigtune.engine.runtime.memory.pool_size import kind_of
from rigtune.engine.runtime.memory.regions import Allocator, Region


class KvCache:
    """Kernels find a sequence's chunks through its table of addresses: [layers with a cache][chunks][KV heads]."""

    def __init__(
        self,
        attentions: list[Attention],
        size: PoolSize,
        kv_format: KvFormat,
        arrangement: Arrangement,
        allocator: Allocator,
    ) -> None:
        self.format = kv_format
        threads_by_node = Counter(thread.memory_node for thread in arrangement.decode)
        most_units = KV_SPLITS * max((attention.kv_heads for attention in attentions), default=0)
        self._node_of_unit = _deal(threads_by_node, most_units)

        self._first_entries: dict[int | None, int] = {}  # by layer
        entries = 0
        for attention in attentions:
            self._first_entries[attention.layer] = entries
            entries += chunk_count(size.context) * attention.kv_heads
        self.tables = np.zeros((size.sequences, entries), np.int64)  # by slot
        self.table_addresses: list[int] = [table.ctypes.data for table in self.tables]

        self.blocks = {}
        for kind in BlockKind:
            of_kind = [attention for attention in attentions if kind_of(attention, size) is kind]
            self.blocks[kind] = _Blocks(self, of_kind, size.blocks_of(kind), allocator)

    @property
    def used_regions(self) -> list[tuple[int, Region]]:
        """The memory that has been written to, with the node that each part should lie on."""
        shelves = [shelf for blocks in self.blocks.values() for shelf in blocks.shelves.values()]
        return [(shelf.node, shelf.region.first(shelf.used_bytes)) for shelf in shelves if shelf.used_bytes]

    def first_entry(self, attention: Attention) -> int:
        return self._first_entries[attention.cache_layer]

    def nodes_of_units(self, attention: Attention) -> NDArray[np.int64]:
        """A unit is one split of one KV head, numbered split * kv_heads + head."""
        return self._node_of_unit[: KV_SPLITS * attention.kv_heads]

    def units_on(self, node: int, attention: Attention) -> NDArray[np.int64]:
        return np.flatnonzero(self.nodes_of_units(attention) == node)


class _Shelf:
    """Places of one size on one node, each for the heads of a block that the node holds."""

    def __init__(self, node: int, place_bytes: int, count: int, allocator: Allocator) -> None:
        self.node = node
        self.region = allocator.reserve(count * place_bytes, (node,))
        self.used_bytes = 0  # up to the end of the highest place that was ever taken
        self._place_bytes = place_bytes
        self._places = Ids(range(count))
        self._allocator = allocator

    def take(self) -> int:
        """Return the place's offset."""
        start = self._places.take() * self._place_bytes
        self._allocator.commit(self.region, start, start + self._place_bytes, self.node)
        self.used_bytes = max(self.used_bytes, start + self._place_bytes)
        return start

    def give_back(self, start: int) -> None:
        self._places.drop([start // self._place_bytes])
        self.region.give_back(start, start + self._place_bytes)


class _Blocks:
    """The blocks of one kind. Which of a block's heads a node holds depends on the split that its chunk is in."""

    def __init__(self, cache: KvCache, attentions: list[Attention], count: int, allocator: Allocator) -> None:
        heads = [(attention, head) for attention in attentions for head in range(attention.kv_heads)]
        self._first_entries = np.array([cache.first_entry(attention) + head for attention, head in heads], np.int64)
        self._entries_per_chunk = np.array([attention.kv_heads for attention, _ in heads], np.int64)
        self._chunk_bytes = [cache.format.chunk_bytes(attention) for attention, _ in heads]
        self._nodes = np.empty((KV_SPLITS, len(heads)), np.int64)
        for index, (attention, head) in enumerate(heads):
            self._nodes[:, index] = cache.nodes_of_units(attention)[head :: attention.kv_heads]

        self.shelves: dict[tuple[int, int], _Shelf] = {}  # by node and size of place
        self._shelves_of_split: list[list[_Shelf]] = [[] for _ in range(KV_SPLITS)]
        self._offsets = np.zeros_like(self._nodes)  # of each head's chunk in its place
        for split, nodes in enumerate(self._nodes):
            for node in set(nodes.tolist()):
                sizes = np.array(self._chunk_bytes)[nodes == node]
                self._offsets[split, nodes == node] = sizes.cumsum() - sizes
                key = (node, round_up(int(sizes.sum()), PAGE_BYTES))
                if key not in self.shelves:
                    self.shelves[key] = _Shelf(*key, count, allocator)
                self._shelves_of_split[split].append(self.shelves[key])
        self._places: dict[int, dict[_Shelf, int]] = {}  # by block
        self._splits: dict[int, int] = {}  # by block
        self._addresses = np.zeros((count, self._nodes.max(initial=0) + 1), np.int64)  # of those, by block and node

    def open(self, block: int, chunk: int) -> None:
        """A free block keeps its places, which spares the next chunk their page faults, if they suit that one."""
        self._splits[block] = chunk % KV_SPLITS
        shelves = self._shelves_of_split[self._splits[block]]
        places = self._places.setdefault(block, {})
        for shelf in places.keys() - shelves:
            shelf.give_back(places.pop(shelf))
        for shelf in shelves:
            if shelf not in places:
                places[shelf] = shelf.take()
                self._addresses[block, shelf.node] = shelf.region.address + places[shelf]

    def copy(self, source: int, target: int) -> None:
        sources, targets = self._head_addresses([source, target]).tolist()
        for arguments in zip(targets, sources, self._chunk_bytes, strict=True):
            ctypes.memmove(*arguments)

    def write_addresses(self, table: NDArray[np.int64], first_chunk: int, blocks: list[int]) -> None:
        chunks = first_chunk + np.arange(len(blocks))
        table[self._first_entries + chunks[:, None] * self._entries_per_chunk] = self._head_addresses(blocks)

    def _head_addresses(self, blocks: list[int]) -> NDArray[np.int64]:
        """[blocks][heads]"""
        splits = np.array([self._splits[block] for block in blocks], np.int64)
        return self._addresses[np.array(blocks, np.int64)[:, None], self._nodes[splits]] + self._offsets[splits]


def _deal(threads_by_node: Counter[int], units: int) -> NDArray[np.int64]:
    """Name a node for each unit, so that any first few are divided as the threads are."""
    turns = sorted(((turn + 0.5) / size, node) for node, size in threads_by_node.items() for turn in range(size))
    return np.resize([node for _, node in turns], units)
