"""Decides what each GPU holds, from a plan, the settings and the memory that each has free. It calls no driver."""

import bisect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from rigtune.engine.base.errors import InputError, NotEnoughMemoryError
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings, size_in_bytes
from rigtune.engine.base.units import format_bytes
from rigtune.engine.expert_cache.banks import (
    Bank,
    Mixture,
    cached_layers,
    divide,
    expert_bytes,
    mixtures_of,
    require_mixtures,
)
from rigtune.engine.model.kv_layout import KV_FORMATS
from rigtune.engine.model.layouts import repacked_bytes
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Attention
from rigtune.engine.plan.partition import Division, partition
from rigtune.engine.plan.transfers import CPU
from rigtune.engine.runtime.batch import Batch, Pass, batch_capacities
from rigtune.engine.runtime.gpu import account
from rigtune.engine.runtime.gpu.account import Account
from rigtune.engine.runtime.gpu.work import Temporaries, Work
from rigtune.engine.runtime.memory.blocks import PoolSize
from rigtune.engine.runtime.memory.footprint import context_of, least_context
from rigtune.engine.runtime.memory.pool_size import largest_pool, least_pool, pool_bytes

_POOL_SHARE = 0.25  # of the memory that is left over, which the KV pool may take for past conversations
_LEAST_STREAMED_TOKENS = 64


@dataclass(frozen=True)
class Room:
    title: str  # of the card, for messages
    free_bytes: int  # once its context is made


@dataclass(frozen=True)
class Layout:
    """With no GPU, it gives the whole plan to the CPU."""

    plan: Plan
    settings: Settings
    rooms: tuple[Room, ...]
    division: Division
    pool: PoolSize
    banks: tuple[Bank, ...] = ()
    has_room_to_stream: bool = False  # where streaming was left to the engine

    @property
    def is_resident(self) -> bool:
        """Whether the GPUs hold the whole model, and the host none of it."""
        return self.division.experts_follow

    @cached_property
    def mixtures(self) -> list[Mixture]:
        return mixtures_of(self.plan)

    @cached_property
    def stream_from(self) -> int | None:
        """The tokens in a prompt's batch from which experts are streamed, if such a batch can occur."""
        if self.is_resident or not any(m.layer in self.division.layer_gpus for m in self.mixtures):
            return None
        if self.settings.stream_from == "auto" and not self.has_room_to_stream:
            return None
        routing = self.mixtures[0].routing
        return streamed_from(self.settings, routing.used / routing.experts)

    @cached_property
    def parts(self) -> dict[Pass, dict[int, Plan]]:
        """The plan of each device that has work in a pass."""
        usual = partition(self.plan, self.division)
        parts = {Pass.DECODE: usual, Pass.PROMPT: usual}
        if self.stream_from:
            parts[Pass.STREAMED] = partition(self.plan, replace(self.division, experts_follow=True))
        return parts

    @property
    def cpu_part(self) -> Plan:
        return self.parts[Pass.DECODE][CPU]

    @property
    def gpus(self) -> list[int]:
        return sorted(set(self.parts[Pass.DECODE]) - {CPU})

    @cached_property
    def capacities(self) -> dict[Pass, int]:
        by_phase = batch_capacities(self.settings, self.pool.context)
        return {kind: by_phase[kind.phase] for kind in self.parts}

    def pass_for(self, batch: Batch) -> Pass:
        if batch.phase is Phase.DECODE:
            return Pass.DECODE
        return Pass.STREAMED if self.stream_from and batch.token_count >= self.stream_from else Pass.PROMPT

    def parts_on(self, gpu: int) -> dict[Pass, Plan]:
        return {kind: parts[gpu] for kind, parts in self.parts.items()}

    def work(self, gpu: int, kind: Pass) -> Work:
        return Work(self.parts[kind][gpu], Temporaries(kind.phase, self.capacities[kind], self.pool.context))

    def sequence_memory(self, gpu: int) -> account.SequenceMemory:
        return account.SequenceMemory(self.parts[Pass.DECODE][gpu], self.pool, KV_FORMATS[self.settings.gpu_kv_type])

    def tables(self) -> account.Shelf[str]:
        return account.table_shelf(self.pool, self.mixtures if self.banks else [], max(self.capacities.values()))

    def streamed_to(self, gpu: int) -> list[Mixture]:
        return [m for m in self.mixtures if self.stream_from and self.division.device_of(m.layer) == gpu]

    @cached_property
    def accounts(self) -> dict[int, Account]:
        return {gpu: self._account(gpu) for gpu in self.gpus}

    def spare_bytes(self, gpu: int) -> int:
        """Negative if its part does not fit."""
        return account.usable_bytes(self.rooms[gpu].free_bytes) - self.accounts[gpu].total_bytes

    @property
    def fits(self) -> bool:
        return all(self.spare_bytes(gpu) >= 0 for gpu in self.gpus)

    def _account(self, gpu: int) -> Account:
        weights = account.weight_shelf(self.parts_on(gpu).values(), self.pool.context, self.is_resident)
        return Account(
            weight_bytes=weights.size_bytes,
            kv_bytes=self.sequence_memory(gpu).starts.size_bytes,
            work_bytes=self.tables().size_bytes + max(self.work(gpu, kind).size_bytes for kind in self.parts),
            cache_bytes=sum(bank.size_bytes for bank in self.banks if bank.gpu == gpu),
            stream_bytes=account.stream_bytes(self.streamed_to(gpu)),
        )


def streamed_from(settings: Settings, used_share: float) -> int | None:
    """`used_share` is that of the experts which one token uses."""
    if settings.stream_from == "off":
        return None
    # A core multiplies one token by an expert in about the time that PCIe 4 takes to carry that expert.
    even_tokens = max(_LEAST_STREAMED_TOKENS, round((settings.threads or 1) / used_share))
    tokens = even_tokens if settings.stream_from == "auto" else int(settings.stream_from)
    return tokens if tokens <= settings.batch else None


def lay_out(plan: Plan, settings: Settings, rooms: Sequence[Room]) -> Layout:
    """Return the least layout that does what the settings ask, whether or not it fits. `grown` then fills the cards."""
    layout = _Choice(plan, settings, tuple(rooms)).layout()
    streaming = replace(layout, has_room_to_stream=True)  # it comes after the layers and the context
    return streaming if streaming.stream_from and streaming.fits else layout


def check_vram(layout: Layout) -> None:
    for gpu in layout.gpus:
        if layout.spare_bytes(gpu) >= 0:
            continue
        room = layout.rooms[gpu]
        needed = layout.accounts[gpu]
        remedies = {
            "--expert-cache": needed.cache_bytes or layout.is_resident,
            "--gpu-layers": layout.division.layer_gpus,
            "--context": needed.kv_bytes,
            "--batch": True,
        }
        raise NotEnoughMemoryError(
            f"{room.title} has {format_bytes(room.free_bytes)} free, and its part needs "
            f"{format_bytes(room.free_bytes - layout.spare_bytes(gpu))}: {needed.describe()}, and a margin. "
            f"Lower {' or '.join(flag for flag, helps in remedies.items() if helps)}, or stop other programs on it."
        )


def grown(layout: Layout, host_pool: PoolSize) -> Layout:
    """Give what is left to the KV pool, up to the size that the host allows, and then to an `auto` cache."""
    pools = [host_pool]
    on_a_gpu = replace(layout.settings, kv_type=layout.settings.gpu_kv_type)
    for gpu in layout.gpus:
        spare_bytes = int(_POOL_SHARE * max(0, layout.spare_bytes(gpu)))
        operations = layout.parts[Pass.DECODE][gpu].operations
        pools.append(largest_pool(layout.plan, on_a_gpu, host_pool.context, spare_bytes, operations))
    layout = replace(layout, pool=min(pools, key=lambda pool: (pool.blocks, pool.checkpoints, pool.window_blocks)))
    if layout.settings.expert_cache != "auto" or not layout.banks:
        return layout
    filled: list[Bank] = []
    for gpu in sorted({bank.gpu for bank in layout.banks}):
        size_bytes = layout.accounts[gpu].cache_bytes + max(0, layout.spare_bytes(gpu) - account.PAGE_BYTES)
        own = {layer: gpu for layer, holder in layout.division.cache_gpus.items() if holder == gpu}
        filled += divide(layout.mixtures, f"{size_bytes}B", own)
    return replace(layout, banks=tuple(filled))


class _Choice:
    def __init__(self, plan: Plan, settings: Settings, rooms: tuple[Room, ...]) -> None:
        self._plan = plan
        self._settings = settings
        self._rooms = rooms
        self._layers = sorted({op.layer for op in plan.operations if op.layer is not None})
        self._shares: Sequence[float] = [max(1, account.usable_bytes(room.free_bytes)) for room in rooms]
        if settings.gpu_split and rooms:
            self._shares = [float(share) for share in settings.gpu_split.split(",")]
            if len(self._shares) != len(rooms):
                titles = ", ".join(room.title for room in rooms)
                raise InputError(f"--gpu-split {settings.gpu_split} needs one share for each of {titles}.")
        is_sized = settings.expert_cache not in ("off", "auto")
        self._mixtures = require_mixtures(plan) if is_sized else mixtures_of(plan)

    def layout(self) -> Layout:
        if not self._rooms:
            return self._with(0, context_of(self._plan, self._settings))
        asked = self._settings.gpu_layers
        count = len(self._layers) if asked in ("all", "auto") else min(len(self._layers), int(asked))
        if count == len(self._layers) and self._may_be_resident():
            whole = self._at_longest_context(count, resident=True)
            if whole.fits or self._settings.expert_cache not in ("off", "auto"):
                return whole
        wanted = self._at_longest_context(count)
        if wanted.fits or asked != "auto":
            return wanted
        context = wanted.pool.context
        fewer = range(1, count)
        return self._with(bisect.bisect(fewer, False, key=lambda n: not self._with(n, context).fits), context)

    def _may_be_resident(self) -> bool:
        size = self._settings.expert_cache
        if not self._mixtures or self._settings.cache_layers:
            return False
        if size in ("off", "auto"):
            return "auto" in (size, self._settings.gpu_layers)
        whole_bytes = expert_bytes(self._mixtures)
        return size_in_bytes(size, whole_bytes) >= whole_bytes

    def _at_longest_context(self, count: int, resident: bool = False) -> Layout:
        """The last, if none fits."""
        for context in self._contexts():
            layout = self._with(count, context, resident)
            if layout.fits:
                break
        return layout

    def _contexts(self) -> Iterator[int]:
        least = least_context(self._plan, self._settings)
        context = context_of(self._plan, self._settings)
        while context > least:
            yield context
            context //= 2
        yield least

    def _with(self, count: int, context: int, resident: bool = False) -> Layout:
        """The last layers go to the GPUs, as in llama.cpp, so that the output matrix is among the first to."""
        pool = least_pool(self._plan, self._settings, context)
        layer_bytes = self._layer_bytes(pool, resident)
        layer_gpus = _deal(
            {layer: layer_bytes[layer] for layer in self._layers[len(self._layers) - count :]}, self._shares
        )
        for op in self._plan.operations:
            if isinstance(op, Attention) and op.borrows_cache_of is not None and op.layer is not None:
                layer_gpus.pop(op.layer, None)
                if op.borrows_cache_of in layer_gpus:
                    layer_gpus[op.layer] = layer_gpus[op.borrows_cache_of]
        division = Division(layer_gpus, experts_follow=resident)
        layout = Layout(self._plan, self._settings, self._rooms, division, pool)
        if resident or self._settings.expert_cache == "off" or not (self._mixtures and self._rooms):
            return layout
        cached = self._with_cache(layout)
        return cached if cached.fits or self._settings.expert_cache != "auto" else layout

    def _with_cache(self, layout: Layout) -> Layout:
        """An `auto` cache starts with one slot on each GPU."""
        layers = cached_layers(self._mixtures, self._settings.cache_layers)
        layer_gpus = layout.division.layer_gpus
        if layer_gpus:
            gpu_of = {layer: layer_gpus.get(layer, min(layer_gpus.values())) for layer in layers}
        else:
            gpu_of = _deal(dict.fromkeys(layers, 1), self._shares)
        if self._settings.expert_cache == "auto":
            slot_size = f"{max(mixture.slot_bytes for mixture in self._mixtures)}B"
            by_gpu = [{layer: gpu for layer in layers if gpu_of[layer] == gpu} for gpu in set(gpu_of.values())]
            divided = [bank for own in by_gpu for bank in divide(self._mixtures, slot_size, own)]
        else:
            divided = divide(self._mixtures, self._settings.expert_cache, gpu_of)
            gpu_of = {self._mixtures[index].layer: bank.gpu for bank in divided for index in bank.members}
        return replace(layout, division=replace(layout.division, cache_gpus=gpu_of), banks=tuple(divided))

    def _layer_bytes(self, pool: PoolSize, with_experts: bool) -> Counter[int]:
        sizes: Counter[int] = Counter()
        for product, matrix in self._plan.products():
            layer = self._layers[-1] if self._plan.logits in product.writes else product.layer
            if layer is not None and (with_experts or not product.routing):
                sizes[layer] += repacked_bytes(matrix)
        for op in self._plan.operations:
            if op.layer is not None:
                sizes[op.layer] += pool_bytes([op], pool, KV_FORMATS[self._settings.gpu_kv_type])
        return sizes


def _deal(layer_bytes: Mapping[int, int], shares: Sequence[float]) -> dict[int, int]:
    """Give each GPU a run of the layers, whose size is as near its share as can be."""
    total_bytes = sum(layer_bytes.values())
    ends = [total_bytes * share / sum(shares) for share in accumulate(shares)]
    starts = accumulate(layer_bytes.values(), initial=0)
    middles = {layer: start + size / 2 for (layer, size), start in zip(layer_bytes.items(), starts, strict=False)}
    return {layer: bisect.bisect_left(ends, middle) for layer, middle in middles.items()}
