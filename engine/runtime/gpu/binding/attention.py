"""Binds attention, and the indexer that makes it sparse."""

from typing import Any

from rigtune.engine.base.units import ceil_div
from rigtune.engine.cuda.kernels.attention import attend, indexer
from rigtune.engine.cuda.kernels.attention.heads import Head, SplitHeads
from rigtune.engine.cuda.kernels.buffers import NO_ROWS, ROW_WARPS, Rows
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.streams import Grid
from rigtune.engine.model.kv_layout import KV_SPLITS, raw_key_bytes
from rigtune.engine.plan.operations import Attention, Index
from rigtune.engine.runtime.gpu.binding.binder import GpuBinder, along_rows, for_each_token
from rigtune.engine.runtime.gpu.work import padded

_LARGEST_BUNDLE = 8  # its scores and softmax fill the registers
_MOST_SHARED_BYTES = 48 * 2**10  # that a block gets on every card


def bind_attention(b: GpuBinder, op: Attention) -> None:
    kv_type = b.loaded.layout.settings.gpu_kv_type
    cache = b.loaded.store.kv_view(op)
    rest_columns = op.query_rest.columns // op.heads if op.query_rest else 0
    if op.stores:
        b.launch(
            "KV store",
            Kernel(attend.store_keys_and_values, 1, (kv_type,)),
            for_each_token(op.kv_heads),
            places=b.places,
            keys=SplitHeads(b.rows(op.key), b.rows(op.key_rest), rest_columns),
            head=_head(b, op, op.key_columns),
            key_norm=b.vector(op.key_norm),
            values=b.rows(op.value),
            value_columns=op.value_columns,
            value_norm=op.value_norm,
            cache=cache,
        )
    heads = SplitHeads(b.rows(op.query), b.rows(op.query_rest), rest_columns)
    queries = _prepare_queries(b, op, heads, op.heads, op.key_columns, op.scale)

    split_tokens = b.temporaries.split_tokens
    partials = attend.Partials(b.rows(b.temporaries.partials(op)), split_tokens, op.heads, op.value_columns)
    bundle = _bundle(op, cache.value_squares)

    def grid(tokens: int) -> Grid:
        return tokens, ceil_div(op.heads // bundle, attend.ATTEND_WARPS), min(KV_SPLITS, split_tokens // tokens)

    b.launch(
        "attention",
        Kernel(attend.attend, attend.ATTEND_WARPS, (kv_type, bundle)),
        grid,
        attend.attend_shared_bytes(bundle, cache.value_squares),
        places=b.places,
        queries=queries,
        heads_per_kv_head=op.heads // op.kv_heads,
        window=op.window,
        kept_blocks=b.rows(op.sparsity.choices if op.sparsity else None),
        block_positions=op.sparsity.block_positions if op.sparsity else 1,
        cache=cache,
        partials=partials,
    )
    b.launch(
        "attention merge",
        Kernel(attend.merge_splits, ROW_WARPS),
        along_rows(op.out.columns),
        partials=partials,
        sinks=b.vector(op.sinks),
        gate=b.rows(op.gate),
        out=b.rows(op.out),
    )


def bind_index(b: GpuBinder, op: Index) -> None:
    columns = op.key.columns
    keys = indexer.IndexKeys(
        state=b.loaded.store.state(op),
        block_keys_offset_bytes=raw_key_bytes(op, b.temporaries.context),
        columns=columns,
        padded_columns=padded(columns),
        block_positions=op.sparsity.block_positions,
    )
    common: dict[str, Any] = {"places": b.places, "keys": keys}
    b.launch("indexer", Kernel(indexer.store_raw_keys, ROW_WARPS), along_rows(columns), source=b.rows(op.key), **common)
    head = _head(b, op, columns)
    kernel = Kernel(indexer.store_block_keys, warps=1)
    b.launch("indexer", kernel, for_each_token(), head=head, norm=b.vector(op.key_norm), **common)

    heads = SplitHeads(b.rows(op.query), NO_ROWS, rest_columns=0)
    queries = _prepare_queries(b, op, heads, op.query.columns // columns, columns, scale=1.0)
    scores = b.rows(b.temporaries.block_scores(op))
    kernel = Kernel(indexer.score_blocks, ROW_WARPS)
    b.launch("indexer", kernel, along_rows(scores.columns), queries=queries, scores=scores, **common)
    kernel = Kernel(indexer.choose_blocks, warps=1)
    kept = b.rows(op.sparsity.choices)
    b.launch("indexer", kernel, for_each_token(), scores=scores, wanted=op.sparsity.blocks_kept, kept=kept, **common)


def _prepare_queries(
    b: GpuBinder, op: Attention | Index, heads: SplitHeads, count: int, columns: int, scale: float
) -> Rows:
    out = b.rows(b.temporaries.queries(count, columns))
    b.launch(
        "attention" if isinstance(op, Attention) else "indexer",
        Kernel(attend.prepare_queries, warps=1),
        for_each_token(count),
        places=b.places,
        queries=heads,
        head=_head(b, op, columns),
        norm=b.vector(op.query_norm),
        scale=scale,
        out=out,
    )
    return out


def _bundle(op: Attention, value_squares: int) -> int:
    sizes = [size for size in range(1, _LARGEST_BUNDLE + 1) if op.heads // op.kv_heads % size == 0]
    return max(size for size in sizes if attend.attend_shared_bytes(size, value_squares) <= _MOST_SHARED_BYTES)


def _head(b: GpuBinder, op: Attention | Index, columns: int) -> Head:
    return Head(
        columns=columns,
        rope=b.loaded.weights.address(op.rope),
        rope_pairs=len(op.rope.radians_per_position),
        split_halves=op.rope.split_halves,
        epsilon=op.epsilon,
    )
