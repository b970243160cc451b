"""Binds attention, and the indexer that makes it sparse."""

from typing import Any

from numpy.typing import NDArray

from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps import attention, heads, indexing
from rigtune.engine.kernels.weights.tile_product import tile_product
from rigtune.engine.model.kv_layout import SPANS, raw_key_bytes
from rigtune.engine.model.layouts import TILE_ROWS
from rigtune.engine.plan.operations import Attention, Buffer, Index, Multiply
from rigtune.engine.runtime.cpu.binding.binder import Binder
from rigtune.engine.runtime.cpu.binding.buffers import pack, padded
from rigtune.engine.runtime.cpu.binding.rows import multiply

STORE_BATCH = Kernel(attention.store_batch, attention.ATTENTION)
ATTEND_BATCH = Kernel(attention.attend_batch, attention.ATTENTION)
ATTEND_SPANS = Kernel(attention.attend_spans, attention.ATTENTION)
MERGE_SPANS = Kernel(attention.merge_spans, attention.ATTENTION)
STORE_BLOCKS = Kernel(indexing.store_blocks, indexing.INDEX)
CHOOSE_BLOCKS = Kernel(indexing.choose_blocks, indexing.INDEX)
KV_PRODUCT = Kernel(tile_product, weight_type="F16")
_QUERIES_PER_TASK = 64
_LARGEST_BUNDLE = 16  # latent attention has one KV head, which would otherwise be one worker's task


def attend(b: Binder, op: Attention) -> None:
    group, scratch = op.heads // op.kv_heads, b.scratch
    bundle = max(size for size in range(1, _LARGEST_BUNDLE + 1) if group % size == 0)
    tokens_per_task = min(b.tokens, _QUERIES_PER_TASK // bundle)
    queries, key_columns, value_columns = tokens_per_task * bundle, padded(op.key_columns), padded(op.value_columns)
    span_states = b.will_write(Buffer("span states", value_columns + 2, SPANS * op.heads if b.decoding else 0))
    state_bytes, units = int(span_states["stride_bytes"]), b.loaded.cache.units_on(b.node, op)
    values: dict[str, Any] = {
        "heads": op.heads,
        "kv_heads": op.kv_heads,
        "bundle": bundle,
        "value_columns": op.value_columns,
        "padded_value_columns": value_columns,
        "rest_columns": op.query_rest.columns // op.heads if op.query_rest else 0,
        "state_bytes": state_bytes,
        "query_norm": b.vector(op.query_norm),
        "key_norm": b.vector(op.key_norm),
        "value_norm": op.value_norm,
        "sinks": b.vector(op.sinks),
        "window": op.window,
        "block_positions": op.index.block_positions if op.index else 0,
        "stores": op.stores,
        "chunks": b.loaded.cache.chunk_table_address(op),
        "home_units": b.keep(units),
        "home_unit_count": len(units),
        "multiply": KV_PRODUCT.address,
        "tokens_per_task": tokens_per_task,
        "row": scratch("row", 4 * max(key_columns, value_columns)),
        "queries": scratch("queries", 4 * queries * key_columns),
        "scores": scratch("scores", queries * attention.SCORE_ROW_BYTES),
        "products": scratch("value products", 4 * queries * value_columns),
        "states": scratch("states", 8 * SPANS * op.kv_heads if b.decoding else queries * state_bytes),
        "query_list": scratch("query list", 8 * queries),
        "score_list": scratch("score list", 8 * queries),
        "head": _head(b, op, op.key_columns),
        "query": op.query,
        "query_rest": op.query_rest or op.query,
        "key": op.key,
        "key_rest": op.key_rest or op.key,
        "value": op.value,
        "kept": _kept(b, op.index) if op.index else op.query,
        "span_states": span_states,
        "out": Buffer("heads", op.out.columns),
        "scale": op.scale,
    }
    if b.decoding:
        b.add("attention", ATTEND_SPANS, **values)
        b.add("attention merge", MERGE_SPANS, **values)
    else:
        if op.stores:
            b.add("KV store", STORE_BATCH, **values)
            b.stored(op)
        b.add("attention", ATTEND_BATCH, **values)
    multiply(b, Multiply(values["out"], op.gate, op.out), "attention merge")


def index(b: Binder, op: Index) -> None:
    count, state, context = op.query.columns // op.key.columns, b.loaded.states.address_of(op), b.loaded.context
    values: dict[str, Any] = {
        "heads": count,
        "block_positions": op.block_positions,
        "blocks_kept": op.blocks_kept,
        "query_norm": b.vector(op.query_norm),
        "key_norm": b.vector(op.key_norm),
        "multiply": KV_PRODUCT.address,
        "raw_keys": state,
        "block_keys": state + raw_key_bytes(op, context),
        "queries": b.scratch("queries", 4 * count * padded(op.key.columns)),
        "query_list": b.scratch("query list", 8 * count),
        "products": b.scratch("index products", 4 * count * TILE_ROWS),
        "scores": b.scratch("block scores", 4 * padded(context // op.block_positions)),
        "head": _head(b, op, op.key.columns),
        "query": op.query,
        "key": op.key,
        "kept": b.will_write(_kept(b, op)),
    }
    b.add("indexer", STORE_BLOCKS, **values)
    b.add("indexer", CHOOSE_BLOCKS, **values)


def _kept(b: Binder, op: Index) -> Buffer:
    return Buffer("kept blocks", b.loaded.context // op.block_positions // 4 + 1)


def _head(b: Binder, op: Attention | Index, columns: int) -> NDArray[Any]:
    return pack(
        heads.HEAD,
        columns=columns,
        padded_columns=padded(columns),
        rope=b.loaded.cache.rope_tables[op.rope].ctypes.data,
        rope_pairs=len(op.rope.radians_per_position),
        split_halves=op.rope.split_halves,
        halves=b.scratch("halves", 2 * padded(columns)),
        epsilon=op.epsilon,
    )
