"""Binds attention, and the indexer that makes it sparse."""

import math
from typing import NamedTuple

from rigtune.engine.kernels.codegen.prefetch import Prefetch
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, INT_BYTES
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps.attention import decode, f16_store, i16_product, i16_store, indexer, prompt, q8_store
from rigtune.engine.kernels.steps.attention.arguments import SCORE_ROW_BYTES, AttentionArguments, KvView
from rigtune.engine.kernels.steps.attention.heads import Head
from rigtune.engine.kernels.weights.tile_product import tile_product
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, F16, KV_SPLITS, KvFormat, raw_key_bytes
from rigtune.engine.model.layouts import TILE_ROWS
from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.operations import Attention, Index, Multiply
from rigtune.engine.runtime.cpu.binding.binder import Binder
from rigtune.engine.runtime.cpu.binding.buffers import padded, row_stride_bytes
from rigtune.engine.runtime.cpu.binding.rows import bind_multiply

_QUERIES_PER_TASK = 64
_LARGEST_BUNDLE = 16  # latent attention has one KV head, which would otherwise be one worker's task


class KvKernels(NamedTuple):
    multiply_keys: Kernel
    multiply_values: Kernel
    store_key: Kernel
    store_value: Kernel
    expand_values: Kernel | None = None


def kv_kernels(kv_format: KvFormat, prefetch: Prefetch) -> KvKernels:
    if kv_format.has_steps:
        return KvKernels(
            multiply_keys=Kernel(i16_product.multiply_i16_keys),
            multiply_values=Kernel(i16_product.multiply_i16_values),
            store_key=Kernel(i16_store.store_i16_key),
            store_value=Kernel(i16_store.store_i16_value),
        )
    multiply = Kernel(tile_product, kv_format.weight_type, prefetch)
    if not kv_format.is_quantised:
        return KvKernels(multiply, multiply, Kernel(f16_store.store_f16_key), Kernel(f16_store.store_f16_value))
    return KvKernels(
        multiply_keys=multiply,
        multiply_values=Kernel(tile_product, "F32", prefetch),
        store_key=Kernel(q8_store.store_q8_key),
        store_value=Kernel(q8_store.store_q8_value),
        expand_values=Kernel(q8_store.expand_q8_values),
    )


def bind_attention(b: Binder, op: Attention) -> None:
    # A head of whole groups of activations is quantised by the worker that finishes it. Otherwise that takes a step.
    is_direct = not op.gate and op.value_columns == padded(op.value_columns) and not b.buffers.is_private(op.out)
    results = op.out if is_direct else b.temporary(Buffer("heads", op.out.columns))
    if b.decoding:
        _bind_decode(b, op, results)
    else:
        _bind_prompt(b, op, results)
    if not is_direct:
        bind_multiply(b, Multiply(results, op.gate, op.out), "attention merge")


def _bind_prompt(b: Binder, op: Attention, results: Buffer) -> None:
    task_positions = min(b.capacity, _task_positions(_bundle(op)))
    query_count = task_positions * _bundle(op)
    attention = _attention_arguments(b, op, results, query_count)
    arguments = prompt.PromptArguments(
        attention=attention,
        task_positions=task_positions,
        partials=b.scratch("partial results", query_count * attention.partial_bytes),
        totals=b.scratch("merged results", query_count * attention.partial_bytes),
    )
    if op.stores:
        b.add("KV store", prompt.store_prompt, arguments)
        b.done_storing()
    b.add("attention", prompt.attend_prompt, arguments)


def _bind_decode(b: Binder, op: Attention, results: Buffer) -> None:
    partials = b.temporary(Buffer("partial results", _partial_columns(op), KV_SPLITS * op.heads))
    units = b.loaded.kv_cache.units_on(b.node, op)
    most_work = b.loaded.sequence_count * KV_SPLITS * op.kv_heads  # the same on every node, as their layouts must be
    arguments = decode.DecodeArguments(
        attention=_attention_arguments(b, op, results, query_count=_bundle(op)),
        partials=b.write(partials),
        node_units=b.keep(units),
        node_unit_count=len(units),
        work=b.scratch("attention work", 2 * INT_BYTES * most_work),
        total=b.scratch("merged results", FLOAT_BYTES * padded(_partial_columns(op))),
    )
    b.add("attention", decode.attend_splits, arguments)
    b.add("attention merge", decode.merge_splits, arguments)


def _bundle(op: Attention) -> int:
    heads_per_kv_head = op.heads // op.kv_heads
    return max(size for size in range(1, _LARGEST_BUNDLE + 1) if heads_per_kv_head % size == 0)


def _task_positions(bundle: int) -> int:
    """Their queries make whole passes, for a product is slow over the few that are left."""
    least = TARGET.tokens // math.gcd(TARGET.tokens, bundle)
    return least * max(1, round(_QUERIES_PER_TASK / bundle / least))


def _partial_columns(op: Attention) -> int:
    return padded(op.value_columns) + 2  # the exponent, and the sum of the weights


def _attention_arguments(b: Binder, op: Attention, results: Buffer, query_count: int) -> AttentionArguments:
    key_bytes = FLOAT_BYTES * padded(op.key_columns)
    value_bytes = FLOAT_BYTES * padded(op.value_columns)
    partial_bytes = row_stride_bytes(FLOAT_BYTES * padded(_partial_columns(op)))
    query = b.read(op.query)  # it also stands in for each buffer that the kernel will not look at
    key = b.read(op.key) if op.stores else query
    return AttentionArguments(
        query=query,
        key=key,
        value=b.read(op.value) if op.stores else query,
        out=b.write(results),
        query_rest=b.read(op.query_rest) if op.query_rest else query,
        key_rest=b.read(op.key_rest) if op.key_rest else key,
        rest_columns=op.query_rest.columns // op.heads if op.query_rest else 0,
        head=_head(b, op, op.key_columns),
        heads=op.heads,
        kv_heads=op.kv_heads,
        bundle=_bundle(op),
        value_columns=op.value_columns,
        padded_value_columns=padded(op.value_columns),
        query_norm=b.vector(op.query_norm),
        key_norm=b.vector(op.key_norm),
        value_norm=op.value_norm,
        scale=op.scale,
        sinks=b.vector(op.sinks),
        window=op.window,
        block_positions=op.sparsity.block_positions if op.sparsity else 0,
        kept_blocks=b.read(op.sparsity.choices) if op.sparsity else query,
        cache=_kv_view(b, op),
        stores=op.stores,
        row=b.scratch("row", max(key_bytes, value_bytes)),
        queries=b.scratch("queries", query_count * key_bytes),
        query_list=b.scratch("query list", query_count * INT_BYTES),
        doublings=b.scratch("doublings", query_count * FLOAT_BYTES),
        scores=b.scratch("scores", query_count * SCORE_ROW_BYTES),
        score_list=b.scratch("score list", query_count * INT_BYTES),
        chunk_partials=b.scratch("chunk results", query_count * partial_bytes),
        value_tile=b.scratch("value tile", FLOAT_BYTES * TILE_ROWS * CHUNK_POSITIONS),
        partial_bytes=partial_bytes,
    )


def _kv_view(b: Binder, op: Attention) -> KvView:
    cache = b.loaded.kv_cache
    kernels = kv_kernels(cache.format, b.loaded.reading.prefetch)
    return KvView(
        first_entry=cache.first_entry(op),
        is_quantised=cache.format.is_quantised,
        has_steps=cache.format.has_steps,
        key_columns=cache.format.key_columns(op),
        key_tile_bytes=cache.format.key_tile_bytes(op),
        values_offset_bytes=cache.format.values_offset_bytes(op),
        value_tile_bytes=cache.format.value_tile_bytes,
        multiply_keys=kernels.multiply_keys.address,
        multiply_values=kernels.multiply_values.address,
        expand_values=kernels.expand_values.address if kernels.expand_values else 0,
        store_key=kernels.store_key.address,
        store_value=kernels.store_value.address,
    )


def bind_index(b: Binder, op: Index) -> None:
    heads = op.query.columns // op.key.columns
    context = b.loaded.context
    whole_blocks = context // op.sparsity.block_positions
    state_offset_bytes = b.loaded.states.offset_bytes(op)
    kernels = kv_kernels(F16, b.loaded.reading.prefetch)
    arguments = indexer.IndexArguments(
        query=b.read(op.query),
        key=b.read(op.key),
        kept_blocks=b.write(op.sparsity.choices, row_bytes=whole_blocks + 1),
        head=_head(b, op, op.key.columns),
        heads=heads,
        block_positions=op.sparsity.block_positions,
        blocks_kept=op.sparsity.blocks_kept,
        query_norm=b.vector(op.query_norm),
        key_norm=b.vector(op.key_norm),
        raw_keys_offset_bytes=state_offset_bytes,
        block_keys_offset_bytes=state_offset_bytes + raw_key_bytes(op, context),
        multiply=kernels.multiply_keys.address,
        store_key=kernels.store_key.address,
        queries=b.scratch("queries", heads * FLOAT_BYTES * padded(op.key.columns)),
        query_list=b.scratch("query list", heads * INT_BYTES),
        products=b.scratch("index products", heads * FLOAT_BYTES * TILE_ROWS),
        scores=b.scratch("block scores", FLOAT_BYTES * padded(whole_blocks)),
    )
    b.add("indexer", indexer.store_blocks, arguments)
    b.add("indexer", indexer.choose_blocks, arguments)


def _head(b: Binder, op: Attention | Index, columns: int) -> Head:
    return Head(
        columns=columns,
        padded_columns=padded(columns),
        rope=b.loaded.rope_tables[op.rope].ctypes.data,
        rope_pairs=len(op.rope.radians_per_position),
        split_halves=op.rope.split_halves,
        epsilon=op.epsilon,
    )
