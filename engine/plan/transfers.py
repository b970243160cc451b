"""The operations by which one device hands activations to another."""

from dataclasses import dataclass

from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.operations import Operation

CPU = -1  # a device. GPUs count from 0, among those in use


@dataclass(frozen=True)
class Transfer:
    number: int
    source: int
    target: int
    buffers: tuple[Buffer, ...]
    # A mixture's exchanges go back and forth in turn, so each can use the memory of the one before.
    is_exchange: bool


@dataclass(frozen=True)
class Send(Operation):
    transfer: Transfer

    @property
    def reads(self) -> list[Buffer]:
        return list(self.transfer.buffers)

    @property
    def writes(self) -> list[Buffer]:
        return []


@dataclass(frozen=True)
class Receive(Operation):
    """It waits for the transfer. Each buffer keeps its name, unless the only one is added to another."""

    transfer: Transfer
    added_to: Buffer | None = None

    @property
    def reads(self) -> list[Buffer]:
        return [self.added_to] if self.added_to else []

    @property
    def writes(self) -> list[Buffer]:
        return self.reads or list(self.transfer.buffers)
