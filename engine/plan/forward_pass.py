"""A model's forward pass as a flat list of operations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.operations import (
    Attention,
    Embed,
    EmbedNgrams,
    GiveHidden,
    Operation,
    Product,
    Recurrence,
    hidden_states,
)
from rigtune.engine.plan.tensor import Tensor


@dataclass(frozen=True)
class Plan:
    operations: tuple[Operation, ...]
    logits: Buffer
    trained_context: int
    last_result: Buffer  # of the layers, in the form that a prediction layer takes
    part_storing_count: int | None = None  # of one device's part, in which the whole plan's last store may not be

    @property
    def storing_count(self) -> int:
        """So many operations leave all that later tokens need. The rest matter only where logits are wanted."""
        if self.part_storing_count is not None:
            return self.part_storing_count
        return max((index + 1 for index, operation in enumerate(self.operations) if _stores(operation)), default=0)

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
        return list(dict.fromkeys(vector for operation in self.operations for vector in operation.vectors))

    @cached_property
    def hidden(self) -> Buffer | None:
        """Where it gives the caller its hidden states, if it does."""
        return next((operation.out for operation in self.operations if isinstance(operation, GiveHidden)), None)

    def giving_hidden(self) -> "Plan":
        """Return the plan that a prediction layer can follow."""
        *trunk, output = self.operations
        give = GiveHidden(self.last_result, hidden_states(self.last_result.columns))
        return replace(self, operations=(*trunk, give, output))

    def products(self) -> Iterator[tuple[Product, Tensor]]:
        """Yield each matrix with the operation that multiplies by it."""
        for operation in self.operations:
            if isinstance(operation, Product):
                yield from ((operation, linear.weight) for linear in operation.linears)

    @property
    def active_bytes_per_token(self) -> int:
        """Bytes of the file that one token reads."""
        total = sum(table.row_bytes for table in self.tables)
        total += sum(vector.size_bytes for vector in self.vectors)
        for operation, matrix in self.products():
            total += matrix.size_bytes // matrix.experts * experts_read(operation, matrix)
        return total


def _stores(operation: Operation) -> bool:
    if isinstance(operation, GiveHidden):
        return operation.of_every_token
    return isinstance(operation, Recurrence) or (isinstance(operation, Attention) and operation.stores)


def experts_read(operation: Product, matrix: Tensor) -> int:
    return operation.routing.used if operation.routing else matrix.experts
