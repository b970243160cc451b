"""The steps that multiply by weights. A task is one tile times one group of rows, dense or of one expert."""

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.memory import Record, call_at, ints_at, record, viewer
from rigtune.engine.kernels.routing import GROUPING, MAX_GROUP_ROWS, sorted_group
from rigtune.engine.kernels.rows import BUFFER, row_address, write_row
from rigtune.engine.kernels.staging import compiled
from rigtune.engine.kernels.worker import first_task, next_task
from rigtune.engine.model.layouts import TILE_ROWS

# The tiles of a matrix that one home holds. Its experts follow one another.
MATRIX = record("address first_tile tiles tile_bytes columns multiply reads_codes bias")
PART = record("", matrix=MATRIX, out=BUFFER)
PROJECT = record("parts tiles accumulate scratch", source=BUFFER, grouping=GROUPING, scale=np.float32)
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
def _list_inputs(worker: Record, source: Record, out: Record, matrix: Record, count: int, scratch: int) -> None:
    slots_per_row = out.rows_per_token // source.rows_per_token
    start = row_address(worker, source, 0) + (source.codes_offset if matrix.reads_codes else 0)
    for row in range(count):
        ints_at(scratch + _INPUTS)[row] = start + ints_at(scratch)[row] // slots_per_row * source.stride_bytes


@compiled
def _multiply(worker: Record, matrix: Record, expert: int, tile: int, count: int, scratch: int, products: int) -> None:
    address = matrix.address + (expert * matrix.tiles + tile) * matrix.tile_bytes
    call_at(matrix.multiply, (address, matrix.columns, scratch + _INPUTS, count, products, _PRODUCT_BYTES))
    worker.read_bytes += matrix.tile_bytes
    if matrix.bias:
        bias = matrix.bias + (matrix.first_tile + tile) * _PRODUCT_BYTES
        for row in range(count):
            vectors.add_scaled(products + row * _PRODUCT_BYTES, bias, 1.0, TILE_ROWS)


def project(worker: Record, step: Record) -> None:
    scratch = worker.private + step.scratch
    listed_group = listed_part = -1
    expert = count = 0
    task = first_task(worker, worker.matrix_crew, _group_count(worker, step.grouping) * step.tiles)
    while task >= 0:
        group, tile, address = task // step.tiles, task % step.tiles, step.parts
        while tile >= _part_at(address).matrix.tiles:
            tile -= _part_at(address).matrix.tiles
            address += _PART_BYTES
        part = _part_at(address)
        if group != listed_group or address != listed_part:
            expert, count = _list_slots(worker, step.grouping, group, scratch)
            _list_inputs(worker, step.source, part.out, part.matrix, count, scratch)
            listed_group, listed_part = group, address
        _multiply(worker, part.matrix, expert, tile, count, scratch, scratch + _PRODUCTS)
        for row in range(count):
            product = scratch + _PRODUCTS + row * _PRODUCT_BYTES
            out = (
                row_address(worker, part.out, ints_at(scratch)[row]) + (part.matrix.first_tile + tile) * _PRODUCT_BYTES
            )
            if step.accumulate:
                vectors.add_scaled(out, product, step.scale, TILE_ROWS)
            else:
                vectors.scale(out, product, step.scale, TILE_ROWS)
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
            _list_inputs(worker, step.source, step.out, step.gate, count, scratch)
            listed_group = group
        _multiply(worker, step.gate, expert, tile, count, scratch, scratch + _PRODUCTS)
        if mixed_forms:
            _list_inputs(worker, step.source, step.out, step.up, count, scratch)
        _multiply(worker, step.up, expert, tile, count, scratch, scratch + _UP_PRODUCTS)
        vectors.swiglu(scratch + _PRODUCTS, scratch + _UP_PRODUCTS, count * TILE_ROWS)
        column = (step.gate.first_tile + tile) * TILE_ROWS
        for row in range(count):
            product = scratch + _PRODUCTS + row * _PRODUCT_BYTES
            write_row(worker, step.out, ints_at(scratch)[row], column, product, TILE_ROWS)
        task = next_task(worker, worker.matrix_crew)
