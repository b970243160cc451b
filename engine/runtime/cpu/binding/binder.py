"""Collects the steps of one program, and puts a barrier wherever one is needed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.phase import Phase
from rigtune.engine.expert_cache.cache import ExpertCache
from rigtune.engine.kernels.codegen.records import Address, Record, Scratch
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps.buffers import SHARED, BufferView
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Buffer, Rope
from rigtune.engine.plan.operations import Operation
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.cpu.binding.buffers import Buffers
from rigtune.engine.runtime.cpu.reading import Reading
from rigtune.engine.runtime.memory.kv_cache import KvCache
from rigtune.engine.runtime.memory.mailboxes import Mailboxes
from rigtune.engine.runtime.memory.states import States
from rigtune.engine.runtime.memory.weights import Weights

Arguments = TypeVar("Arguments", bound=Record)


@dataclass(frozen=True)
class LoadedModel:
    """What the programs of one pass share."""

    plan: Plan  # the CPU's part
    context: int
    sequence_count: int
    weights: Weights
    kv_cache: KvCache
    states: States
    rope_tables: dict[Rope, NDArray[np.float32]]
    expert_cache: ExpertCache | None
    reading: Reading
    mailboxes: Mailboxes
    gpu_wait_ns: NDArray[np.int64]  # one counter


@dataclass(frozen=True)
class BoundStep:
    """`kernels.threads.worker.Step` explains the flags."""

    name: str  # under which `bench --breakdown` counts it
    layer: int | None
    kernel: Kernel
    arguments: NDArray[Any]
    repeated: bool
    waits: bool
    outputs_only: bool
    reads_weights: bool
    read_ahead: Kernel | None  # which fetches its weights at the barriers since the last step that read any
    constants: list[NDArray[Any]]  # its arguments, and the tables and vectors that they point to


class Binder:
    """A binding asks it for each buffer with `read` or `write`, fills a kernel's arguments, and calls `add`."""

    def __init__(self, loaded: LoadedModel, phase: Phase, capacity: int, home: int, node: int) -> None:
        self.loaded = loaded
        self.decoding = phase is Phase.DECODE
        self.capacity = capacity  # the most tokens in a batch
        self.home = home
        self.node = node
        self.buffers = Buffers(loaded.plan, capacity)
        self.steps: list[BoundStep] = []

        self._tables: list[NDArray[Any]] = []
        self._last_to_store = loaded.plan.operations[loaded.plan.storing_count - 1]
        self._outputs_only = False
        self._step_reads: set[Buffer] = set()
        self._step_constants: list[NDArray[Any]] = []
        self._read_since_barrier: set[Buffer] = set()

    @contextmanager
    def binding(self, operation: Operation) -> Iterator[None]:
        """Within this, steps may touch only what the operation declares, and its own temporary buffers."""
        self._operation = operation
        self._readable = set(operation.reads)
        self._writable = set(operation.writes)
        if self.loaded.plan.logits in operation.writes:
            self._outputs_only = True
        yield
        self.done_storing()

    def done_storing(self) -> None:
        """Once a prompt has left all that later tokens need of it, only tokens whose logits are wanted go on."""
        if self._operation is self._last_to_store and not self.decoding:
            self._outputs_only = True

    def temporary(self, buffer: Buffer) -> Buffer:
        """Allow a buffer that passes between the steps of this operation."""
        self._writable.add(buffer)
        return buffer

    def read(self, buffer: Buffer) -> BufferView:
        assert buffer in self._readable, buffer
        self._step_reads.add(buffer)
        return self.buffers.view(buffer)

    def write(self, buffer: Buffer, repeated: bool = False, row_bytes: int | None = None) -> BufferView:
        """A repeated step writes to each worker's own copy."""
        assert buffer in self._writable, buffer
        self._readable.add(buffer)  # by the operation's later steps
        view = self.buffers.place(buffer, repeated, row_bytes)
        if view.memory == SHARED and buffer in self._read_since_barrier:
            # A slow worker may still be reading it in a repeated step.
            self.steps[-1] = replace(self.steps[-1], waits=True)
            self._read_since_barrier.clear()
        return view

    def can_repeat(self, out: Buffer) -> bool:
        """In decoding, every worker repeats a small step, since that costs less than a barrier."""
        return self.decoding and not self.buffers.is_shared(out)

    def scratch(self, name: str, size_bytes: int) -> Scratch:
        return self.buffers.scratch(name, size_bytes)

    def vector(self, vector: Tensor | None) -> Address:
        return self.keep(self.loaded.weights.vectors[vector]) if vector else 0

    def keep(self, table: NDArray[Any]) -> Address:
        """Hold an array for as long as the program, whose steps have only its address."""
        self._tables.append(table)
        self._step_constants.append(table)
        return table.ctypes.data

    def add(
        self,
        name: str,
        function: Callable[[Worker, Arguments], None],
        arguments: Arguments,
        repeated: bool = False,
        reads_weights: bool = False,
        read_ahead: Callable[[Worker, Arguments], None] | None = None,
    ) -> None:
        packed = arguments.packed()
        step = BoundStep(
            name=name,
            layer=self._operation.layer,
            kernel=Kernel(function),
            arguments=packed,
            repeated=repeated,
            waits=not repeated,
            outputs_only=self._outputs_only,
            reads_weights=reads_weights,
            read_ahead=Kernel(read_ahead) if read_ahead and self.decoding else None,
            constants=[packed, *self._step_constants],
        )
        self.steps.append(step)
        if repeated:
            self._read_since_barrier |= self._step_reads
        else:
            self._read_since_barrier.clear()
        self._step_reads.clear()
        self._step_constants.clear()
