"""A tensor as it lies in a model file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str  # ggml's name, such as Q4_K
    shape: tuple[int, ...]  # in GGUF order: columns, rows, experts
    path: Path
    offset_bytes: int
    size_bytes: int
    picks: tuple[range, ...] = ()  # see `pick`
    period_rows: int = 0

    @property
    def columns(self) -> int:
        return self.shape[0]

    @property
    def rows(self) -> int:
        return self.shape[1] if len(self.shape) > 1 else 1

    @property
    def experts(self) -> int:
        return math.prod(self.shape[2:])

    @property
    def row_bytes(self) -> int:
        return self.size_bytes // (self.rows * self.experts)

    def pick(self, period_rows: int, *picks: range) -> "Tensor":
        """Take one matrix out of a merged one: the first pick's rows from every period, then the next pick's."""
        rows = self.rows // period_rows * sum(map(len, picks))
        shape = (self.columns, rows, *self.shape[2:])
        size_bytes = rows * self.experts * self.row_bytes
        return replace(self, shape=shape, size_bytes=size_bytes, picks=picks, period_rows=period_rows)

    def file_runs(self, row: int, count: int) -> Iterator[range]:
        """Yield the file's rows that hold `count` of this tensor's, both counted through all experts."""
        if not self.picks:
            yield range(row, row + count)
            return
        periods = self.rows * self.experts // sum(map(len, self.picks))
        end = row + count
        for pick in self.picks:
            while row < min(end, periods * len(pick)):
                period, first = divmod(row, len(pick))
                run = pick[first : first + end - row]
                yield range(period * self.period_rows + run.start, period * self.period_rows + run.stop)
                row += len(run)
            row -= periods * len(pick)
            end -= periods * len(pick)
            if end <= 0:
                return
