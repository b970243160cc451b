"""Binds the operations on single rows. In decoding, every worker repeats most: that costs less than a barrier."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps import embedding, rows
from rigtune.engine.kernels.weights import repack
from rigtune.engine.plan.operations import Agreement, Buffer, Embed, EmbedNgrams, Multiply, Normalise, Scatter
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.cpu.binding.binder import Binder
from rigtune.engine.runtime.cpu.binding.buffers import pack, padded

EMBED = Kernel(embedding.embed, embedding.EMBED)
EMBED_NGRAMS = Kernel(embedding.embed_ngrams, embedding.EMBED_NGRAMS)
NORMALISE = Kernel(rows.normalise, rows.NORMALISE)
MULTIPLY = Kernel(rows.multiply, rows.MULTIPLY)
SCATTER = Kernel(rows.scatter, rows.SCATTER)
AGREEMENT = Kernel(rows.agreement, rows.AGREEMENT)


def _table(b: Binder, table: Tensor) -> NDArray[Any]:
    address, expand = b.loaded.weights.tables[table].ctypes.data, Kernel(repack.expand, weight_type=table.type).address
    return pack(embedding.TABLE, address=address, row_bytes=table.row_bytes, columns=table.columns, expand=expand)


def embed(b: Binder, op: Embed) -> None:
    b.add("embedding", EMBED, table=_table(b, op.table), out=op.out, scale=op.scale)


def embed_ngrams(b: Binder, op: EmbedNgrams) -> None:
    b.add(
        "embedding",
        EMBED_NGRAMS,
        heads=len(op.head_rows),
        heads_per_length=len(op.head_rows) // (len(op.multipliers) - 1),
        multipliers=b.keep(np.array([multiplier % 2**64 for multiplier in op.multipliers], np.uint64)),
        first_rows=b.keep(np.array([rows.start for rows in op.head_rows], np.int64)),
        row_counts=b.keep(np.array([len(rows) for rows in op.head_rows], np.int64)),
        boundary=op.boundary,
        scale=b.vector(op.scale),
        history=b.loaded.states.address_of(op),
        table=_table(b, op.table),
        out=(plain := Buffer("looked up", op.out.columns)),
    )
    multiply(b, Multiply(plain, None, op.out), "embedding")


def normalise(b: Binder, op: Normalise) -> None:
    columns = op.source.columns // op.groups
    b.add(
        "norm",
        NORMALISE,
        repeated=b.decoding and not b.buffers.is_shared(op.out),
        weights=b.vector(op.weight),
        weight_stride=columns if op.weight.columns > columns else 0,
        groups=op.groups,
        accumulate=op.accumulate,
        out_scale=b.vector(op.out_scale),
        scratch=b.scratch("row", 4 * padded(columns)),
        source=op.source,
        out=op.out,
        epsilon=op.epsilon,
        scale=op.scale,
    )


def multiply(b: Binder, op: Multiply, name: str = "gating") -> None:
    b.add(
        name,
        MULTIPLY,
        repeated=b.decoding and not b.buffers.is_shared(op.out),
        has_factors=op.factors is not None,
        first_factor=op.first_factor,
        scratch=b.scratch("row", 4 * padded(op.out.columns)),
        source=op.source,
        factors=op.factors or op.source,
        out=op.out,
    )


def scatter(b: Binder, op: Scatter) -> None:
    b.add("gating", SCATTER, accumulate=op.accumulate, source=op.source, gates=op.gates, out=op.out, scale=op.scale)


def agreement(b: Binder, op: Agreement) -> None:
    b.add("gating", AGREEMENT, repeated=b.decoding, key=op.key, query=op.query, out=op.out)
