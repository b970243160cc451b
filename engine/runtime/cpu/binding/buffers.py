"""Lays out a program's activations and scratch, as offsets into shared memory and each worker's own."""

from rigtune.engine.base.units import round_up
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, LINE_BYTES, Scratch
from rigtune.engine.kernels.steps.buffers import LOGITS, NO_CODES, PRIVATE, SHARED, BufferView
from rigtune.engine.model.layouts import CODES_BYTES, LAYOUTS, SUB_BLOCK_COLUMNS, CodeLayout
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.operations import Product
from rigtune.engine.plan.tensor import Tensor


def reads_codes(matrix: Tensor) -> bool:
    return isinstance(LAYOUTS[matrix.type], CodeLayout)


def padded(columns: int) -> int:
    return round_up(columns, SUB_BLOCK_COLUMNS)


def row_stride_bytes(row_bytes: int) -> int:
    """An odd number of lines, so that the same column of many rows does not crowd one set of the cache."""
    return round_up(row_bytes, LINE_BYTES) | LINE_BYTES


class Buffers:
    def __init__(self, plan: Plan, tokens: int) -> None:
        self.size_bytes = {SHARED: 0, PRIVATE: 0}
        self._tokens = tokens
        self._logits = plan.logits
        self._views: dict[Buffer, BufferView] = {}
        self._scratch: dict[tuple[str, int], Scratch] = {}

        # Only quantised matrices read codes.
        self._read_as_codes: set[Buffer] = set()
        self._read_as_floats: set[Buffer] = set()
        for operation in plan.operations:
            multiplied = operation.source if isinstance(operation, Product) else None
            self._read_as_floats.update(buffer for buffer in operation.reads if buffer != multiplied)
        for operation, matrix in plan.products():
            readers = self._read_as_codes if reads_codes(matrix) else self._read_as_floats
            readers.add(operation.source)

    def place(self, buffer: Buffer, private: bool, row_bytes: int | None = None) -> BufferView:
        """Its first writer decides whether each worker has its own. `row_bytes` is for rows that are not floats."""
        if buffer not in self._views:
            columns = buffer.columns if row_bytes is None else round_up(row_bytes, FLOAT_BYTES) // FLOAT_BYTES
            self._views[buffer] = self._lay_out(buffer, columns, PRIVATE if private else SHARED)
        assert (self._views[buffer].memory == PRIVATE) == private, buffer
        return self._views[buffer]

    def view(self, buffer: Buffer) -> BufferView:
        return self._views[buffer]

    def is_shared(self, buffer: Buffer) -> bool:
        return buffer in self._views and self._views[buffer].memory != PRIVATE

    def is_private(self, buffer: Buffer) -> bool:
        return buffer in self._views and self._views[buffer].memory == PRIVATE

    def scratch(self, name: str, size_bytes: int) -> Scratch:
        """Steps that ask for the same name and size get the same memory."""
        if (name, size_bytes) not in self._scratch:
            self._scratch[name, size_bytes] = self._take(PRIVATE, size_bytes)
        return self._scratch[name, size_bytes]

    def _take(self, memory: int, size_bytes: int) -> int:
        offset_bytes = self.size_bytes[memory]
        self.size_bytes[memory] += round_up(size_bytes, LINE_BYTES)
        return offset_bytes

    def _lay_out(self, buffer: Buffer, columns: int, memory: int) -> BufferView:
        has_codes = buffer in self._read_as_codes
        has_floats = buffer in self._read_as_floats or not has_codes
        float_bytes = FLOAT_BYTES * padded(columns) if has_floats else 0
        code_bytes = padded(columns) // SUB_BLOCK_COLUMNS * CODES_BYTES if has_codes else 0
        if buffer == self._logits:
            memory = LOGITS
            stride_bytes = float_bytes
            offset_bytes = 0
        else:
            stride_bytes = row_stride_bytes(float_bytes + code_bytes)
            offset_bytes = self._take(memory, stride_bytes * self._tokens * buffer.rows_per_token)
        return BufferView(
            memory=memory,
            offset_bytes=offset_bytes,
            stride_bytes=stride_bytes,
            columns=columns,
            padded_columns=padded(columns),
            rows_per_token=buffer.rows_per_token,
            has_floats=has_floats,
            codes_offset_bytes=float_bytes if has_codes else NO_CODES,
        )
