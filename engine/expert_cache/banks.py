"""Divides a cache's size into slots. Layers whose experts have one layout, on one GPU, share a bank of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.base.settings import size_in_bytes
from rigtune.engine.base.units import format_bytes, round_up
from rigtune.engine.machine.cores import grouped
from rigtune.engine.model.layouts import repacked_bytes
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Linear, Routing
from rigtune.engine.plan.operations import GatedProject, Project

_ALIGNMENT_BYTES = 128


@dataclass(frozen=True)
class Mixture:
    """One layer's experts. A slot holds each matrix's tiles."""

    index: int  # among the model's mixtures
    layer: int
    routing: Routing
    linears: tuple[Linear, ...]  # gate, up, down

    @cached_property
    def offsets(self) -> list[int]:
        """In bytes: where each matrix starts, and then where the slot ends."""
        sizes = (repacked_bytes(linear.weight) // linear.weight.experts for linear in self.linears)
        return [0, *accumulate(round_up(size, _ALIGNMENT_BYTES) for size in sizes)]

    @property
    def slot_bytes(self) -> int:
        return self.offsets[-1]

    @property
    def layout(self) -> tuple[object, ...]:
        return tuple((linear.weight.type, linear.weight.shape) for linear in self.linears)


@dataclass(frozen=True)
class Bank:
    members: list[int]  # indices in the list of mixtures
    slots: int
    slot_bytes: int = 1
    gpu: int = 0  # its index among those in use

    @property
    def size_bytes(self) -> int:
        return self.slots * self.slot_bytes


def by_first_slot(banks: Iterable[Bank]) -> dict[int, Bank]:
    """Slots are numbered through all the banks."""
    numbered = {}
    first_slot = 0
    for bank in banks:
        numbered[first_slot] = bank
        first_slot += bank.slots
    return numbered


def mixtures_of(plan: Plan) -> list[Mixture]:
    ups = [op for op in plan.operations if isinstance(op, GatedProject) and op.routing]
    downs = [op for op in plan.operations if isinstance(op, Project) and op.routing]
    return [
        Mixture(index, up.layer, up.routing, (*up.linears, *down.linears))
        for index, (up, down) in enumerate(zip(ups, downs, strict=True))
        if up.routing and up.layer is not None
    ]


def require_mixtures(plan: Plan) -> list[Mixture]:
    if not (mixtures := mixtures_of(plan)):
        raise InputError("This model is dense, so it has no experts to cache. Choose a mixture of experts.")
    return mixtures


def expert_bytes(mixtures: list[Mixture]) -> int:
    return sum(mixture.slot_bytes * mixture.routing.experts for mixture in mixtures)


def cached_layers(mixtures: list[Mixture], layers: str | None) -> list[int]:
    """`layers` is the setting."""
    known = [mixture.layer for mixture in mixtures]
    if strays := set(parse_ids(layers or "")) - set(known):
        raise InputError(f"Layer {min(strays)} has no experts. Choose --cache-layers from {format_ids(known)}.")
    return list(parse_ids(layers)) if layers else known


def divide(mixtures: list[Mixture], size: str, layer_gpus: Mapping[int, int] | None = None) -> list[Bank]:
    """A percentage is of all the model's experts. Only the layers that are given a GPU are cached, if any are."""
    layer_gpus = layer_gpus or {mixture.layer: 0 for mixture in mixtures}
    gpu_of = {mixture.index: layer_gpus[mixture.layer] for mixture in mixtures if mixture.layer in layer_gpus}
    chosen = list(gpu_of)
    groups = grouped(chosen, lambda index: (gpu_of[index], mixtures[index].layout))
    slot_bytes = [mixtures[group[0]].slot_bytes for group in groups]
    chosen_bytes = expert_bytes([mixtures[index] for index in chosen])
    size_bytes = min(chosen_bytes, size_in_bytes(size, expert_bytes(mixtures)))
    items = [len(group) * mixtures[0].routing.experts for group in groups]
    slots = [count * size_bytes // chosen_bytes for count in items]
    for bank in sorted(range(len(groups)), key=lambda bank: slots[bank] / items[bank]):  # what rounding left over
        spare_bytes = size_bytes - sum(count * each for count, each in zip(slots, slot_bytes, strict=True))
        if spare_bytes >= slot_bytes[bank] and slots[bank] < items[bank]:
            slots[bank] += 1
    if not any(slots):
        sizes = f"{format_bytes(size_bytes)} is less than one expert, which takes {format_bytes(min(slot_bytes))}"
        raise InputError(f"A cache of {sizes}. Give a larger size.")
    return [Bank(group, slots[at], slot_bytes[at], gpu_of[group[0]]) for at, group in enumerate(groups) if slots[at]]
