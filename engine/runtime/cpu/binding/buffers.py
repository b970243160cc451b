"""Lays out a program's activations and scratch, as offsets into shared memory and each worker's own."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.units import round_up
from rigtune.engine.kernels.codegen.simd import LINE_BYTES
from rigtune.engine.kernels.steps.rows import BUFFER, PRIVATE, RESULTS, SHARED
from rigtune.engine.kernels.vectors import CODES_BYTES
from rigtune.engine.model.layouts import LAYOUTS, STEP_COLUMNS, CodeLayout
from rigtune.engine.plan.forward_pass import Plan, inputs_of, outputs_of
from rigtune.engine.plan.operations import Buffer, GatedProject, Product
from rigtune.engine.plan.tensor import Tensor


def pack(dtype: np.dtype, **values: Any) -> NDArray[Any]:
    """Fill every field of one record."""
    assert set(values) == set(dtype.names or ()), set(values) ^ set(dtype.names or ())
    return np.array(tuple(values[name] for name in dtype.names or ()), dtype)


def reads_codes(matrix: Tensor) -> bool:
    return isinstance(LAYOUTS[matrix.type], CodeLayout)


def padded(columns: int) -> int:
    return round_up(columns, STEP_COLUMNS)


class Buffers:
    def __init__(self, plan: Plan, tokens: int, offloads: bool) -> None:
        self.size_bytes = {SHARED: 0, PRIVATE: 0}
        self._tokens, self._logits = tokens, plan.logits
        self._records: dict[Buffer, NDArray[Any]] = {}
        self._scratch: dict[Hashable, int] = {}
        self._read_as_codes: dict[Buffer, set[bool]] = defaultdict(set)
        for operation, matrix in plan.products():
            self._read_as_codes[operation.source].add(reads_codes(matrix))
            if offloads and isinstance(operation, GatedProject) and operation.routing:
                self._read_as_codes[operation.source].add(False)  # a GPU takes floats
        for step in plan.operations:
            added_to = outputs_of(step) if getattr(step, "accumulate", False) else []
            for buffer in added_to + ([] if isinstance(step, Product) else inputs_of(step)):
                self._read_as_codes[buffer].add(False)

    def place(self, buffer: Buffer, private: bool) -> NDArray[Any]:
        """Its first writer decides whether each worker has its own."""
        if buffer not in self._records:
            self._records[buffer] = self._place(buffer, PRIVATE if private else SHARED)
        assert (self._records[buffer]["memory"] == PRIVATE) == private, buffer
        return self._records[buffer]

    def record(self, buffer: Buffer) -> NDArray[Any]:
        """Describe a buffer to kernels."""
        return self._records[buffer]

    def is_shared(self, buffer: Buffer) -> bool:
        return buffer in self._records and bool(self._records[buffer]["memory"] != PRIVATE)

    def scratch(self, name: str, size_bytes: int) -> int:
        if (name, size_bytes) not in self._scratch:
            self._scratch[name, size_bytes] = self._take(PRIVATE, size_bytes)
        return self._scratch[name, size_bytes]

    def _take(self, memory: int, size_bytes: int) -> int:
        offset = self.size_bytes[memory]
        self.size_bytes[memory] += round_up(size_bytes, LINE_BYTES)
        return offset

    def _place(self, buffer: Buffer, memory: int) -> NDArray[Any]:
        forms, columns = self._read_as_codes.get(buffer, {False}), padded(buffer.columns)
        float_bytes = 4 * columns if False in forms else 0
        code_bytes = columns // STEP_COLUMNS * CODES_BYTES if True in forms else 0
        if buffer == self._logits:
            memory, offset, stride_bytes = RESULTS, 0, float_bytes
        else:
            # An odd number of lines, so that the same column of many rows does not crowd one set of the cache.
            stride_bytes = round_up(float_bytes + code_bytes, LINE_BYTES) | LINE_BYTES
            offset = self._take(memory, stride_bytes * self._tokens * buffer.rows_per_token)
        return pack(
            BUFFER,
            memory=memory,
            offset=offset,
            stride_bytes=stride_bytes,
            columns=buffer.columns,
            padded_columns=columns,
            rows_per_token=buffer.rows_per_token,
            has_floats=float_bytes > 0,
            codes_offset=float_bytes if code_bytes else -1,
        )
