"""The activations of a GPU's program, laid out from its plan alone, so that their size is known before loading."""

from dataclasses import dataclass
from typing import NamedTuple

from rigtune.engine.base.phase import Phase
from rigtune.engine.base.units import ceil_div, round_up
from rigtune.engine.model.kv_layout import KV_SPLITS
from rigtune.engine.model.layouts import CODES_BYTES, LAYOUTS, SUB_BLOCK_COLUMNS, CodeLayout
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Buffer, Routing
from rigtune.engine.plan.operations import Attention, Combine, DeltaRule, GatedProject, Index, Operation

ALIGNMENT_BYTES = 256
_FLOAT_BYTES = 4
_LEAST_SPLIT_TOKENS = 16 * KV_SPLITS  # even with a small batch, a short prompt at depth is split


class Extent(NamedTuple):
    offset_bytes: int
    stride_bytes: int
    codes_offset_bytes: int  # 0 if no quantised matrix reads it


def padded(columns: int) -> int:
    return round_up(columns, SUB_BLOCK_COLUMNS)


@dataclass(frozen=True)
class Temporaries:
    """The buffers that pass between the kernels of one operation."""

    phase: Phase
    capacity: int  # the most tokens in a batch
    context: int

    @property
    def split_tokens(self) -> int:
        """The most splits of attention times tokens."""
        if self.phase is Phase.DECODE:
            return KV_SPLITS * self.capacity
        return max(self.capacity, min(_LEAST_SPLIT_TOKENS, KV_SPLITS * self.capacity))

    def queries(self, heads: int, columns: int) -> Buffer:
        return Buffer("prepared queries", heads * padded(columns))

    def partials(self, op: Attention) -> Buffer:
        rows_per_token = op.heads * ceil_div(self.split_tokens, self.capacity)
        return Buffer("partial results", padded(op.value_columns) + SUB_BLOCK_COLUMNS, rows_per_token)

    def block_scores(self, op: Index) -> Buffer:
        return Buffer("block scores", self.context // op.sparsity.block_positions + 1)

    def gate_results(self, op: GatedProject) -> Buffer:
        return Buffer("gate results", op.out.columns, op.out.rows_per_token)

    def expert_lists(self, routing: Routing) -> Buffer:
        """Only its size counts: a count and a batch of assignments for each expert."""
        return Buffer("expert lists", 2 * routing.experts)

    def recalled(self, op: DeltaRule) -> list[Buffer]:
        return [Buffer("raw recall", op.out.columns), Buffer("normal recall", op.out.columns)]

    def of(self, op: Operation) -> list[Buffer]:
        match op:
            case Attention():
                return [self.queries(op.heads, op.key_columns), self.partials(op)]
            case Index():
                return [self.queries(op.query.columns // op.key.columns, op.key.columns), self.block_scores(op)]
            case GatedProject(routing=Routing() as routing):
                return [self.gate_results(op), self.expert_lists(routing)]
            case GatedProject():
                return [self.gate_results(op)]
            case DeltaRule():
                return self.recalled(op)
        return []


class Work:
    """Programs never run at once, so they all lay their buffers over the same memory."""

    def __init__(self, part: Plan, temporaries: Temporaries) -> None:
        self.temporaries = temporaries
        self.extents: dict[Buffer, Extent] = {}
        self.size_bytes = 0
        read_as_codes = {op.source for op, matrix in part.products() if isinstance(LAYOUTS[matrix.type], CodeLayout)}
        for op in part.operations:
            if isinstance(op, Index):  # a byte for each block
                self._place(op.sparsity.choices, ceil_div(temporaries.block_scores(op).columns, _FLOAT_BYTES))
            unwritten = [op.source, op.routing.choices] if isinstance(op, Combine) else []  # where no expert is here
            for buffer in (*op.writes, *temporaries.of(op), *unwritten):
                if buffer != part.logits:  # those go straight to the host
                    self._place(buffer, buffer.columns, buffer in read_as_codes)

    def _place(self, buffer: Buffer, columns: int, has_codes: bool = False) -> None:
        if buffer in self.extents:
            return
        float_bytes = _FLOAT_BYTES * padded(columns)
        code_bytes = padded(columns) // SUB_BLOCK_COLUMNS * CODES_BYTES if has_codes else 0
        stride_bytes = round_up(float_bytes + code_bytes, _FLOAT_BYTES * SUB_BLOCK_COLUMNS)
        self.extents[buffer] = Extent(self.size_bytes, stride_bytes, float_bytes if has_codes else 0)
        self.size_bytes += round_up(stride_bytes * buffer.rows_per_token * self.temporaries.capacity, ALIGNMENT_BYTES)
