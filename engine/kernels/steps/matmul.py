"""The steps that multiply by weights. A task is one tile times one group of rows, dense or of one expert."""

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.activations import activate
from rigtune.engine.kernels.codegen.addresses import Record, call_at, ints_at, record, viewer
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.routing import GROUPING, MAX_GROUP_ROWS, sorted_group
from rigtune.engine.kernels.steps.rows import BUFFER, row_address, write_row
from rigtune.engine.kernels.threads.worker import first_task, next_task
from rigtune.engine.kernels.vectors import CODES_BYTES
from rigtune.engine.model.layouts import STEP_COLUMNS, TILE_ROWS

# The tiles of a matrix that one home holds. Its experts follow one another.
MATRIX = record(
    "address first_tile tiles tile_bytes columns padded_rows multiply reads_codes bias activation", limit=np.float32
)
PART = record("", matrix=MATRIX, out=BUFFER)
PROJECT = record("parts tiles heads accumulate scratch", source=BUFFER, grouping=GROUPING, scale=np.float32)
GATED_PROJECT = record("scratch", gate=MATRIX, up=MATRIX, source=BUFFER, out=BUFFER, grouping=GROUPING)

_part_at, _PART_BYTES = viewer(PART), PART.itemsize
_PRODUCT_BYTES = 4 * TILE_ROWS

# Scratch: a group's slots, the addresses of their rows, and two sets of products.
_INPUTS = 8 * MAX_GROUP_ROWS
_PRODUCTS = _INPUTS + 8 * MAX_GROUP_ROWS
_UP_PRODUCTS = _PRODUCTS + _PRODUCT_BYTES * MAX_GROUP_ROWS
SCRATCH_BYTES = _UP_PRODUCTS + _PRODUCT_BYTES * MAX_GROUP_ROWS


@compiled
def _group_count(worker: Record, grouping: Record) -> int:
    if grouping.groups < 0:
        return (worker.end_token - worker.first_token + MAX_GROUP_ROWS - 1) // MAX_GROUP_ROWS
    return ints_at(worker.private + grouping.groups)[0]


@compiled
def _list_slots(worker: Record, grouping: Record, index: int, scratch: int) -> tuple[int, int]:
    """List a group's rows of the output, and return its expert and their number."""
    if grouping.groups < 0:
        first = worker.first_token + index * MAX_GROUP_ROWS
        count = min(MAX_GROUP_ROWS, worker.end_token - first)
        for row in range(count):
            ints_at(scratch)[row] = first + row
        return 0, count
    group = sorted_group(worker, grouping, index)
    for row in range(group.count):
        ints_at(scratch)[row] = ints_at(worker.private + grouping.slots)[group.first + row]
    return group.expert, group.count


@compiled
def _list_inputs(
    worker: Record, source: Record, out: Record, matrix: Record, head: int, count: int, scratch: int
) -> None:
    slots_per_row = out.rows_per_token // source.rows_per_token
    start, column = row_address(worker, source, 0), head * matrix.columns
    start += source.codes_offset + column // STEP_COLUMNS * CODES_BYTES if matrix.reads_codes else 4 * column
    for row in range(count):
        ints_at(scratch + _INPUTS)[row] = start + ints_at(scratch)[row] // slots_per_row * source.stride_bytes


@compiled
def _multiply(worker: Record, matrix: Record, expert: int, tile: int, count: int, scratch: int, products: int) -> None:
    address = matrix.address + (expert * matrix.tiles + tile) * matrix.tile_bytes
    call_at(matrix.multiply, (address, matrix.columns, scratch + _INPUTS, count, products, _PRODUCT_BYTES))
    worker.read_bytes += matrix.tile_bytes
    if matrix.bias:
        bias = matrix.bias + 4 * expert * matrix.padded_rows + (matrix.first_tile + tile) * _PRODUCT_BYTES
        for row in range(count):
            vectors.add_scaled(products + row * _PRODUCT_BYTES, bias, 1.0, TILE_ROWS)


def project(worker: Record, step: Record) -> None:
    scratch, products = worker.private + step.scratch, worker.private + step.scratch + _PRODUCTS
    listed_group = listed_part = -1
    expert = head = count = 0
    task = first_task(worker, worker.matrix_crew, _group_count(worker, step.grouping) * step.heads * step.tiles)
    while task >= 0:
        group, tile, address = task // step.tiles, task % step.tiles, step.parts
        while tile >= _part_at(address).matrix.tiles:
            tile -= _part_at(address).matrix.tiles
            address += _PART_BYTES
        matrix, out = _part_at(address).matrix, _part_at(address).out
        if group != listed_group or address != listed_part:
            head = group % step.heads
            expert, count = _list_slots(worker, step.grouping, group // step.heads, scratch)
            _list_inputs(worker, step.source, out, matrix, head, count, scratch)
            listed_group, listed_part = group, address
        _multiply(worker, matrix, expert + head, tile, count, scratch, products)
        if step.scale != 1:
            vectors.scale(products, products, step.scale, count * TILE_ROWS)
        activate(products, matrix.activation, matrix.limit, count * TILE_ROWS)
        column = head * matrix.padded_rows + (matrix.first_tile + tile) * TILE_ROWS
        for row in range(count):
            product, slot = products + row * _PRODUCT_BYTES, ints_at(scratch)[row]
            if step.accumulate:
                vectors.add_scaled(row_address(worker, out, slot) + 4 * column, product, 1.0, TILE_ROWS)
            else:
                write_row(worker, out, slot, column, product, TILE_ROWS)
        task = next_task(worker, worker.matrix_crew)


def gated_project(worker: Record, step: Record) -> None:
    scratch, tiles = worker.private + step.scratch, step.gate.tiles
    mixed_forms = step.gate.reads_codes != step.up.reads_codes
    listed_group = -1
    expert = count = 0
    task = first_task(worker, worker.matrix_crew, _group_count(worker, step.grouping) * tiles)
    while task >= 0:
        group, tile = task // tiles, task % tiles
        if group != listed_group or mixed_forms:
            expert, count = _list_slots(worker, step.grouping, group, scratch)
            _list_inputs(worker, step.source, step.out, step.gate, 0, count, scratch)
            listed_group = group
        _multiply(worker, step.gate, expert, tile, count, scratch, scratch + _PRODUCTS)
        if mixed_forms:
            _list_inputs(worker, step.source, step.out, step.up, 0, count, scratch)
        _multiply(worker, step.up, expert, tile, count, scratch, scratch + _UP_PRODUCTS)
        activate(scratch + _PRODUCTS, step.gate.activation, step.gate.limit, count * TILE_ROWS)
        activate(scratch + _UP_PRODUCTS, step.up.activation, step.up.limit, count * TILE_ROWS)
        vectors.scale_by_weights(
            scratch + _PRODUCTS, scratch + _PRODUCTS, 1.0, scratch + _UP_PRODUCTS, count * TILE_ROWS
        )
        column = (step.gate.first_tile + tile) * TILE_ROWS
        for row in range(count):
            product = scratch + _PRODUCTS + row * _PRODUCT_BYTES
            write_row(worker, step.out, ints_at(scratch)[row], column, product, TILE_ROWS)
        task = next_task(worker, worker.matrix_crew)
