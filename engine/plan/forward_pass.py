"""A model's forward pass as a flat list of operations."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

from rigtune.engine.plan.operations import (
    Attention,
    Buffer,
    Embed,
    EmbedNgrams,
    GatedProject,
    Linear,
    Operation,
    Product,
    Project,
    Recurrence,
)
from rigtune.engine.plan.tensor import Tensor


@dataclass(frozen=True)
class Plan:
    operations: tuple[Operation, ...]
    logits: Buffer
    trained_context: int

    @property
    def attentions(self) -> list[Attention]:
        """Those that have a KV cache of their own."""
        return [operation for operation in self.operations if isinstance(operation, Attention) and operation.stores]

    @property
    def recurrences(self) -> list[Recurrence]:
        """Operations whose state cannot go back to an earlier position."""
        return [operation for operation in self.operations if isinstance(operation, Recurrence)]

    @property
    def tables(self) -> list[Tensor]:
        """Tensors that are only indexed, and so stay mapped from the file."""
        return [operation.table for operation in self.operations if isinstance(operation, Embed | EmbedNgrams)]

    @property
    def vectors(self) -> list[Tensor]:
        """Norm weights, biases, filters and the like."""
        found: list[object] = []
        for operation in self.operations:
            found += [getattr(operation, field.name) for field in fields(operation) if field.name != "table"]
            found += [linear.bias for linear in linears_of(operation)]
            found += [operation.rope.divisors] if hasattr(operation, "rope") else []
        return list(dict.fromkeys(tensor for tensor in found if isinstance(tensor, Tensor)))

    def products(self) -> Iterator[tuple[Product, Tensor]]:
        """Yield each matrix with the operation that multiplies by it."""
        for operation in self.operations:
            if isinstance(operation, Product):
                yield from ((operation, linear.weight) for linear in linears_of(operation))

    @property
    def active_bytes_per_token(self) -> int:
        """Bytes of the file that one token reads."""
        matrices = sum(m.size_bytes // m.experts * experts_read(operation, m) for operation, m in self.products())
        return matrices + sum(t.row_bytes for t in self.tables) + sum(v.size_bytes for v in self.vectors)


def experts_read(operation: Product, matrix: Tensor) -> int:
    return operation.routing.used if operation.routing else matrix.experts


def linears_of(operation: Operation) -> list[Linear]:
    if isinstance(operation, Project):
        return [linear for linear, _ in operation.parts]
    return [operation.gate, operation.up] if isinstance(operation, GatedProject) else []


def inputs_of(operation: Operation) -> list[Buffer]:
    values = (getattr(operation, field.name) for field in fields(operation) if field.name != "out")
    return [value for value in values if isinstance(value, Buffer)]


def outputs_of(operation: Operation) -> list[Buffer]:
    if isinstance(operation, Project):
        return [out for _, out in operation.parts]
    return [operation.out] if hasattr(operation, "out") else []
