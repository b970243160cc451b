"""Binds the operations on single rows."""

from dataclasses import replace

import numpy as np

from rigtune.engine.kernels.codegen.records import FLOAT_BYTES
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps import embedding, rows
from rigtune.engine.kernels.steps.buffers import NO_CODES, BufferView
from rigtune.engine.kernels.weights import repack
from rigtune.engine.model.layouts import CODES_BYTES, SUB_BLOCK_COLUMNS
from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.operations import (
    Agreement,
    CopyColumns,
    Embed,
    EmbedNgrams,
    GiveHidden,
    Multiply,
    Normalise,
    Scatter,
    TakeHidden,
)
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.cpu.binding.binder import Binder
from rigtune.engine.runtime.cpu.binding.buffers import padded


def bind_embed(b: Binder, op: Embed) -> None:
    arguments = embedding.EmbedArguments(table=_table(b, op.table), out=b.write(op.out), scale=op.scale)
    b.add("embedding", embedding.embed, arguments)


def bind_embed_ngrams(b: Binder, op: EmbedNgrams) -> None:
    floats = b.temporary(Buffer("looked up", op.out.columns))
    arguments = embedding.EmbedNgramsArguments(
        table=_table(b, op.table),
        out=b.write(floats),
        heads=len(op.head_rows),
        heads_per_length=len(op.head_rows) // (len(op.multipliers) - 1),
        multipliers=b.keep(np.array([multiplier % 2**64 for multiplier in op.multipliers], np.uint64)),
        first_rows=b.keep(np.array([own.start for own in op.head_rows], np.int64)),
        row_counts=b.keep(np.array([len(own) for own in op.head_rows], np.int64)),
        boundary=op.boundary,
        scale=b.vector(op.scale),
        state_offset_bytes=b.loaded.states.offset_bytes(op),
    )
    b.add("embedding", embedding.embed_ngrams, arguments)
    bind_multiply(b, Multiply(floats, None, op.out), "embedding")


def bind_normalise(b: Binder, op: Normalise) -> None:
    columns = op.source.columns // op.groups
    repeated = b.can_repeat(op.out)
    arguments = rows.NormaliseArguments(
        source=b.read(op.source),
        out=b.write(op.out, repeated),
        groups=op.groups,
        weights=b.vector(op.weight),
        weight_stride=columns if op.weight.columns > columns else 0,
        epsilon=op.epsilon,
        scale=op.scale,
        accumulate=op.accumulate,
        out_scale=b.vector(op.out_scale),
        row=b.scratch("row", FLOAT_BYTES * padded(columns)),
    )
    b.add("norm", rows.normalise, arguments, repeated)


def bind_multiply(b: Binder, op: Multiply, name: str = "gating") -> None:
    repeated = b.can_repeat(op.out)
    arguments = rows.MultiplyArguments(
        source=b.read(op.source),
        out=b.write(op.out, repeated),
        has_factors=op.factors is not None,
        factors=b.read(op.factors or op.source),
        first_factor=op.first_factor,
        row=b.scratch("row", FLOAT_BYTES * padded(op.out.columns)),
    )
    b.add(name, rows.multiply, arguments, repeated)


def bind_copy_columns(b: Binder, op: CopyColumns) -> None:
    source = _part_of(b.read(op.source), op.first_source, op.columns)
    out = _part_of(b.write(op.out), op.first_out, op.columns)
    arguments = rows.MultiplyArguments(source=source, out=out, has_factors=False, factors=source, first_factor=0, row=0)
    b.add("copying", rows.multiply, arguments)


def _part_of(view: BufferView, first_column: int, columns: int) -> BufferView:
    skipped_bytes = FLOAT_BYTES * first_column if view.has_floats else 0
    part = replace(view, offset_bytes=view.offset_bytes + skipped_bytes, columns=columns, padded_columns=columns)
    if view.codes_offset_bytes != NO_CODES:
        part.codes_offset_bytes += first_column // SUB_BLOCK_COLUMNS * CODES_BYTES - skipped_bytes
    return part


def bind_take_hidden(b: Binder, op: TakeHidden) -> None:
    b.write(op.out)  # which only gives it a place. The thread pool fills it


def bind_give_hidden(b: Binder, op: GiveHidden) -> None:
    b.write(op.out)  # in shared memory, where the thread pool can read it
    bind_multiply(b, Multiply(op.source, None, op.out), "hidden states")


def bind_scatter(b: Binder, op: Scatter) -> None:
    arguments = rows.ScatterArguments(
        source=b.read(op.source),
        gates=b.read(op.gates),
        out=b.write(op.out),
        scale=op.scale,
        accumulate=op.accumulate,
    )
    b.add("gating", rows.scatter, arguments)


def bind_agreement(b: Binder, op: Agreement) -> None:
    repeated = b.can_repeat(op.out)
    arguments = rows.AgreementArguments(key=b.read(op.key), query=b.read(op.query), out=b.write(op.out, repeated))
    b.add("gating", rows.agreement, arguments, repeated)


def _table(b: Binder, table: Tensor) -> embedding.Table:
    return embedding.Table(
        address=b.loaded.weights.tables[table].ctypes.data,
        row_bytes=table.row_bytes,
        columns=table.columns,
        expand=Kernel(repack.expand, table.type).address,
    )
