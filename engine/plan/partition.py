"""Divides a plan among the CPU and the GPUs, and puts transfers where a buffer must cross.

Every device then walks its own part, and they meet only at transfers. The experts of a layer may be shared between two:
each computes those that it is given, and the layer's own device adds the other's share as late as it can.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.operations import (
    Combine,
    Embed,
    EmbedNgrams,
    GatedProject,
    GiveHidden,
    Operation,
    Project,
    Scatter,
)
from rigtune.engine.plan.transfers import CPU, Receive, Send, Transfer


@dataclass(frozen=True)
class Division:
    """By layer. Tables and hidden states stay with the CPU, and the output matrix goes with the last layer."""

    layer_gpus: Mapping[int, int] = field(default_factory=dict)  # for attention, dense weights and the KV cache
    cache_gpus: Mapping[int, int] = field(default_factory=dict)  # which compute the experts that they have cached
    experts_follow: bool = False  # a layer on a GPU has all its experts computed there

    def device_of(self, layer: int | None) -> int:
        return CPU if layer is None else self.layer_gpus.get(layer, CPU)

    def expert_devices(self, layer: int | None) -> list[int]:
        if self.experts_follow and layer in self.layer_gpus:
            return [self.device_of(layer)]
        return [CPU, self.cache_gpus[layer]] if layer is not None and layer in self.cache_gpus else [CPU]


def partition(plan: Plan, division: Division) -> dict[int, Plan]:
    """Return a plan for each device that has work."""
    if not division.layer_gpus and not division.cache_gpus:
        return {CPU: plan}
    return _Partition(plan, division).parts()


class _Partition:
    def __init__(self, plan: Plan, division: Division) -> None:
        self._plan = plan
        self._division = division
        self._operations: dict[int, list[Operation]] = defaultdict(list)
        self._holders: dict[Buffer, list[int]] = {}  # the devices that have its latest value, its writer first
        self._transfer_count = 0
        self._awaited: Receive | None = None  # a share of the experts

    def parts(self) -> dict[int, Plan]:
        storing_counts: dict[int, int] = {}
        storing_count = self._plan.storing_count
        latest_layer = None
        remaining = enumerate(self._plan.operations)
        for index, operation in remaining:
            if index == storing_count:
                storing_counts = {device: len(operations) for device, operations in self._operations.items()}
            if operation.layer is not None:
                latest_layer = operation.layer
            if self._awaited and _must_follow(operation, self._awaited):
                self._receive_share()
            if isinstance(operation, GatedProject) and operation.routing:
                _, down = next(remaining)
                _, combine = next(remaining)
                assert isinstance(combine, Combine)
                self._add_mixture(operation, down, combine)
            elif isinstance(operation, Embed | EmbedNgrams | GiveHidden):
                self._add(CPU, operation)
            else:
                self._add(self._division.device_of(latest_layer), operation)
        return {
            device: replace(self._plan, operations=tuple(operations), part_storing_count=storing_counts.get(device, 0))
            for device, operations in self._operations.items()
        }

    def _add(self, device: int, operation: Operation) -> None:
        self._fetch(operation.reads, device, operation.layer)
        self._append(device, operation)

    def _append(self, device: int, operation: Operation) -> None:
        self._operations[device].append(operation)
        self._holders.update({buffer: [device] for buffer in operation.writes})

    def _fetch(self, buffers: list[Buffer], device: int, layer: int | None, is_exchange: bool = False) -> None:
        by_source = defaultdict(list)
        for buffer in dict.fromkeys(buffers):
            if device not in self._holders[buffer]:
                by_source[self._holders[buffer][0]].append(buffer)
                self._holders[buffer].append(device)
        for source, missing in by_source.items():
            transfer = self._send(source, device, missing, layer, is_exchange)
            self._operations[device].append(Receive(transfer, layer=layer))

    def _send(self, source: int, target: int, buffers: list[Buffer], layer: int | None, is_exchange: bool) -> Transfer:
        transfer = Transfer(self._transfer_count, source, target, tuple(buffers), is_exchange)
        self._transfer_count += 1
        self._operations[source].append(Send(transfer, layer=layer))
        return transfer

    def _add_mixture(self, up: GatedProject, down: Operation, combine: Combine) -> None:
        layer = up.layer
        owner = self._division.device_of(layer)
        devices = self._division.expert_devices(layer)
        for helper in set(devices) - {owner}:
            share = Buffer("share of the experts", combine.out.columns)
            self._fetch(up.reads, helper, layer, is_exchange=True)
            for operation in (up, down, replace(combine, out=share, accumulate=False)):
                self._append(helper, operation)
            transfer = self._send(helper, owner, [share], layer, is_exchange=True)
            self._awaited = Receive(transfer, combine.out, layer=layer)
        if owner in devices:
            self._add(owner, up)
            self._add(owner, down)
            self._add(owner, combine)
        elif not combine.accumulate:  # with no expert to add up, it clears the buffer for what follows
            self._append(owner, combine)

    def _receive_share(self) -> None:
        assert self._awaited
        self._add(self._awaited.transfer.target, self._awaited)
        self._awaited = None


def _must_follow(operation: Operation, awaited: Receive) -> bool:
    """What merely adds to the same buffer, as a shared expert does, can be computed meanwhile."""
    if operation.layer != awaited.layer:
        return True
    only_adds = (
        isinstance(operation, Project | Scatter) and operation.accumulate and operation.source != awaited.added_to
    )
    return awaited.added_to in (*operation.reads, *operation.writes) and not only_adds
