"""A tensor as it lies in a model file."""

import math
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str  # ggml's name, such as Q4_K
    shape: tuple[int, ...]  # in GGUF order: columns, rows, experts
    path: Path
    offset_bytes: int
    size_bytes: int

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
