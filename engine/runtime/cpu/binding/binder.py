"""Collects the steps of one program."""

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from rigtune.engine.expert_cache.cache import ExpertCache
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps.rows import SHARED
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Buffer, Operation
from rigtune.engine.runtime.cpu.binding.buffers import Buffers, pack
from rigtune.engine.runtime.memory.kv_cache import KvCache
from rigtune.engine.runtime.memory.states import States
from rigtune.engine.runtime.memory.weights import Weights


@dataclass(frozen=True)
class Loaded:
    """What all the programs of a model share."""

    plan: Plan
    context: int
    weights: Weights
    cache: KvCache
    states: States
    experts: ExpertCache | None


@dataclass(frozen=True)
class Step:
    name: str
    kernel: Kernel
    arguments: NDArray[Any]
    repeated: bool
    waits: bool  # for every worker to finish it
    outputs_only: bool

    @property
    def reads_weights(self) -> bool:
        return self.kernel.function.__name__.endswith("project")


class Binder:
    def __init__(self, loaded: Loaded, tokens: int, home: int, node: int) -> None:
        self.loaded, self.tokens, self.home, self.node = loaded, tokens, home, node
        self.decoding, self._outputs_only, plan = tokens == 1, False, loaded.plan
        keepers = set(map(id, [*plan.attentions, *plan.recurrences]))
        self._last_keeper = [operation for operation in plan.operations if id(operation) in keepers][-1]
        self.buffers, self.steps = (
            Buffers(plan, tokens, bool(loaded.experts and loaded.experts.executors)),
            list[Step](),
        )
        self.mixtures_routed = 0
        self.buffer, self.scratch, self.vector = (
            self.buffers.record,
            self.buffers.scratch,
            loaded.weights.vector_address,
        )
        self._tables: list[NDArray[Any]] = []  # steps hold their addresses
        self._being_read: set[Buffer] = set()  # by repeated steps, since the last barrier

    def keep(self, table: NDArray[Any]) -> int:
        self._tables.append(table)
        return table.ctypes.data

    def add(self, name: str, kernel: Kernel, repeated: bool = False, **values: Any) -> None:
        """Values that are buffers become their records. A repeated step writes to each worker's own `out`."""
        assert kernel.arguments is not None
        if isinstance(out := values.get("out"), Buffer):
            self.will_write(out, private=repeated)
        buffers = {field: value for field, value in values.items() if isinstance(value, Buffer)}
        values |= {field: self.buffer(buffer) for field, buffer in buffers.items()}
        self._being_read = self._being_read | set(buffers.values()) if repeated else set()
        self.steps.append(
            Step(name, kernel, pack(kernel.arguments, **values), repeated, not repeated, self._outputs_only)
        )

    def stored(self, operation: Operation) -> None:
        """Once the last operation that keeps anything has kept it, a token matters only if its logits are wanted."""
        self._outputs_only |= operation is self._last_keeper and not self.decoding

    def will_write(self, buffer: Buffer, private: bool = False) -> NDArray[Any]:
        record = self.buffers.place(buffer, private)
        if buffer in self._being_read and record["memory"] == SHARED:
            self.steps[-1], self._being_read = replace(self.steps[-1], waits=True), set()
        return record
