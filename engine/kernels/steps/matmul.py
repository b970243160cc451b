"""The steps that multiply by weights.

A task is one tile times one run of rows: up to 128 neighbouring tokens, or as many of one expert's assignments.
With two streams, it is a tile from each half of the matrix.
"""

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.activations import activate
from rigtune.engine.kernels.codegen.addresses import call_at, ints_at, viewer
from rigtune.engine.kernels.codegen.prefetch import will_write
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, INT_BYTES, Address, Record, Scratch
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.buffers import BufferView, float_address, row_address, write_row
from rigtune.engine.kernels.steps.routing import MAX_RUN_ROWS, SortedAssignments, expert_run
from rigtune.engine.kernels.threads.reading_ahead import read_ahead
from rigtune.engine.kernels.threads.tasks import first_task, next_task, run_of
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.layouts import CODES_BYTES, SUB_BLOCK_COLUMNS, TILE_ROWS

_PRODUCT_BYTES = FLOAT_BYTES * TILE_ROWS  # of one tile times one row
_MANY_ROWS = 16  # with fewer, the next tile is often another worker's, and its lines are best left alone

# The parts of a step's scratch, in bytes from its start.
_OUT_ROWS = 0  # int64[MAX_RUN_ROWS]: the run's rows of the output
_INPUTS = _OUT_ROWS + INT_BYTES * MAX_RUN_ROWS  # Address[MAX_RUN_ROWS]: the activations for each
_PRODUCTS = _INPUTS + INT_BYTES * MAX_RUN_ROWS  # float32[MAX_RUN_ROWS][32]
_OTHER_PRODUCTS = _PRODUCTS + _PRODUCT_BYTES * MAX_RUN_ROWS  # the same, of a second tile
SCRATCH_BYTES = _OTHER_PRODUCTS + _PRODUCT_BYTES * MAX_RUN_ROWS


class Matrix(Record):
    """The tiles of a matrix that one home holds: [experts][tiles]."""

    address: Address
    first_tile: int  # among all the matrix's tiles. Only a row split starts later than 0
    tiles: int
    tile_bytes: int
    tile_stride_bytes: int
    expert_stride_bytes: int
    columns: int
    padded_rows: int  # of the whole matrix
    multiply: Address  # the tile product for its weight type
    multiply_pair: Address  # the same for two streams, or none
    tasks: int  # for each run: its tiles, or half of them
    reads_codes: bool  # and not floats
    bias: Address  # float32[experts][padded_rows], or none
    activation: int
    limit: float


class Runs(Record):
    """Where a product's runs of rows come from."""

    routed: bool
    by_expert: SortedAssignments  # if it is routed


@compiled
def _run_count(worker: Worker, runs: Runs) -> int:
    if runs.routed:
        return ints_at(worker.private + runs.by_expert.runs)[0]
    return (worker.end_token - worker.first_token + MAX_RUN_ROWS - 1) // MAX_RUN_ROWS


@compiled
def _expert_of(worker: Worker, runs: Runs, index: int) -> int:
    return expert_run(worker, runs.by_expert, index).expert if runs.routed else 0


@compiled
def _list_out_rows(worker: Worker, runs: Runs, index: int, scratch: Address) -> tuple[int, int]:
    """Return the run's expert, and the number of its rows."""
    out_rows = ints_at(scratch + _OUT_ROWS)
    if runs.routed:
        run = expert_run(worker, runs.by_expert, index)
        for row in range(run.count):
            out_rows[row] = ints_at(worker.private + runs.by_expert.assignments)[run.first + row]
        return run.expert, run.count
    first = worker.first_token + index * MAX_RUN_ROWS
    count = min(MAX_RUN_ROWS, worker.end_token - first)
    for row in range(count):
        out_rows[row] = first + row
    return 0, count


@compiled
def _list_inputs(
    worker: Worker, source: BufferView, out: BufferView, matrix: Matrix, head: int, count: int, scratch: Address
) -> None:
    start = row_address(worker, source, 0)
    column = head * matrix.columns
    if matrix.reads_codes:
        start += source.codes_offset_bytes + column // SUB_BLOCK_COLUMNS * CODES_BYTES
    else:
        start += FLOAT_BYTES * column
    out_rows_per_input = out.rows_per_token // source.rows_per_token  # a token's experts all read its one row
    for row in range(count):
        source_row = ints_at(scratch + _OUT_ROWS)[row] // out_rows_per_input
        ints_at(scratch + _INPUTS)[row] = start + source_row * source.stride_bytes


@compiled
def _tile_address(matrix: Matrix, expert: int, tile: int) -> Address:
    return matrix.address + expert * matrix.expert_stride_bytes + tile * matrix.tile_stride_bytes


@compiled
def _multiply_tile(matrix: Matrix, tile: Address, count: int, scratch: Address, products: Address) -> None:
    call_at(matrix.multiply, (tile, matrix.columns, scratch + _INPUTS, count, products, _PRODUCT_BYTES))


@compiled
def _multiply_both(matrix: Matrix, tile: Address, other: Address, count: int, scratch: Address) -> None:
    products = scratch + _PRODUCTS
    other_products = scratch + _OTHER_PRODUCTS
    if count == 1:
        codes = ints_at(scratch + _INPUTS)[0]
        call_at(matrix.multiply_pair, (tile, other, matrix.columns, codes, products, other_products))
    else:
        _multiply_tile(matrix, tile, count, scratch, products)
        _multiply_tile(matrix, other, count, scratch, other_products)


@compiled
def _add_bias(matrix: Matrix, expert: int, tile: int, count: int, products: Address) -> None:
    if matrix.bias:
        bias = matrix.bias + FLOAT_BYTES * (expert * matrix.padded_rows + (matrix.first_tile + tile) * TILE_ROWS)
        for row in range(count):
            vectors.add_scaled(products + row * _PRODUCT_BYTES, bias, 1.0, TILE_ROWS)


class Part(Record):
    """One of the matrices that read the same source, such as those of queries, keys and values."""

    matrix: Matrix
    out: BufferView  # [tokens, or their assignments][heads * the matrix's rows]


class ProjectArguments(Record):
    source: BufferView  # [tokens, or their assignments][heads * a matrix's columns]
    parts: Address  # Part[]
    tasks: int  # of all the parts, for each run
    heads: int  # more than 1 for a stack of matrices, which lie as experts do
    runs: Runs
    scale: float
    accumulate: bool
    scratch: Scratch  # SCRATCH_BYTES


_part_at = viewer(Part)
_PART_BYTES = Part.dtype.itemsize


@compiled
def _task_count(worker: Worker, args: ProjectArguments) -> int:
    return _run_count(worker, args.runs) * args.heads * args.tasks


@compiled
def _locate_task(args: ProjectArguments, task: int) -> tuple[int, Address, int]:
    """Return its run, counted once for each head; its part; and its tile there."""
    run, tile = divmod(task, args.tasks)
    part = args.parts
    while tile >= _part_at(part).matrix.tasks:
        tile -= _part_at(part).matrix.tasks
        part += _PART_BYTES
    return run, part, tile


@compiled
def _write_results(
    worker: Worker, args: ProjectArguments, part: Part, expert: int, head: int, tile: int, count: int, products: Address
) -> None:
    matrix = part.matrix
    worker.read_bytes += matrix.tile_bytes
    _add_bias(matrix, expert + head, tile, count, products)
    if args.scale != 1:
        vectors.scale(products, products, args.scale, count * TILE_ROWS)
    activate(products, matrix.activation, matrix.limit, count * TILE_ROWS)
    column = head * matrix.padded_rows + (matrix.first_tile + tile) * TILE_ROWS
    for row in range(count):
        product = products + row * _PRODUCT_BYTES
        out_row = ints_at(worker.private + args.scratch + _OUT_ROWS)[row]
        if args.accumulate:
            vectors.add_scaled(float_address(worker, part.out, out_row, column), product, 1.0, TILE_ROWS)
        else:
            write_row(worker, part.out, out_row, column, product, TILE_ROWS)
        if count >= _MANY_ROWS:  # the next tile's results go beside these, in rows too far apart for the CPU to foresee
            will_write(float_address(worker, part.out, out_row, column + TILE_ROWS), _PRODUCT_BYTES)


def project(worker: Worker, args: ProjectArguments) -> None:
    scratch = worker.private + args.scratch
    # Neighbouring tasks mostly have the same rows, which are then not listed again.
    listed_run = -1
    listed_part = -1
    expert = 0
    head = 0
    count = 0
    task = first_task(worker, worker.matrix_group, _task_count(worker, args))
    while task >= 0:
        run, part, tile = _locate_task(args, task)
        matrix = _part_at(part).matrix
        out = _part_at(part).out
        if run != listed_run or part != listed_part:
            head = run % args.heads
            expert, count = _list_out_rows(worker, args.runs, run // args.heads, scratch)
            _list_inputs(worker, args.source, out, matrix, head, count, scratch)
            listed_run = run
            listed_part = part

        address = _tile_address(matrix, expert + head, tile)
        other = tile + matrix.tasks
        if other < matrix.tiles:
            _multiply_both(matrix, address, _tile_address(matrix, expert + head, other), count, scratch)
            _write_results(worker, args, _part_at(part), expert, head, other, count, scratch + _OTHER_PRODUCTS)
        else:
            _multiply_tile(matrix, address, count, scratch, scratch + _PRODUCTS)
        _write_results(worker, args, _part_at(part), expert, head, tile, count, scratch + _PRODUCTS)
        task = next_task(worker, worker.matrix_group)


def read_ahead_of_project(worker: Worker, args: ProjectArguments) -> None:
    earlier_bytes = 0
    first, end = run_of(worker.matrix_group, worker.matrix_group.rank, _task_count(worker, args))
    for task in range(first, end):
        run, part, first_tile = _locate_task(args, task)
        matrix = _part_at(part).matrix
        expert = _expert_of(worker, args.runs, run // args.heads) + run % args.heads
        for tile in range(first_tile, matrix.tiles, matrix.tasks):  # one for each stream
            if not read_ahead(worker, _tile_address(matrix, expert, tile), matrix.tile_bytes, earlier_bytes):
                return
            earlier_bytes += matrix.tile_bytes


class GatedProjectArguments(Record):
    source: BufferView  # [tokens][the matrices' columns]
    gate: Matrix
    up: Matrix  # with the same tiles
    out: BufferView  # [tokens, or their assignments][the matrices' rows]
    runs: Runs
    scratch: Scratch  # SCRATCH_BYTES


@compiled
def _gated_task_count(worker: Worker, args: GatedProjectArguments) -> int:
    return _run_count(worker, args.runs) * args.gate.tiles


def gated_project(worker: Worker, args: GatedProjectArguments) -> None:
    scratch = worker.private + args.scratch
    gates = scratch + _PRODUCTS
    ups = scratch + _OTHER_PRODUCTS
    read_other_forms = args.gate.reads_codes != args.up.reads_codes
    listed_run = -1
    expert = 0
    count = 0
    task = first_task(worker, worker.matrix_group, _gated_task_count(worker, args))
    while task >= 0:
        run, tile = divmod(task, args.gate.tiles)
        if run != listed_run or read_other_forms:
            expert, count = _list_out_rows(worker, args.runs, run, scratch)
            _list_inputs(worker, args.source, args.out, args.gate, 0, count, scratch)
            listed_run = run
        gate = _tile_address(args.gate, expert, tile)
        up = _tile_address(args.up, expert, tile)
        if args.gate.multiply_pair and args.gate.multiply_pair == args.up.multiply_pair:
            _multiply_both(args.gate, gate, up, count, scratch)
        else:
            _multiply_tile(args.gate, gate, count, scratch, gates)
            if read_other_forms:
                _list_inputs(worker, args.source, args.out, args.up, 0, count, scratch)
            _multiply_tile(args.up, up, count, scratch, ups)
        worker.read_bytes += args.gate.tile_bytes + args.up.tile_bytes

        _add_bias(args.gate, expert, tile, count, gates)
        _add_bias(args.up, expert, tile, count, ups)
        activate(gates, args.gate.activation, args.gate.limit, count * TILE_ROWS)
        activate(ups, args.up.activation, args.up.limit, count * TILE_ROWS)
        vectors.scale_by_weights(gates, gates, 1.0, ups, count * TILE_ROWS)
        column = (args.gate.first_tile + tile) * TILE_ROWS
        for row in range(count):
            out_row = ints_at(scratch + _OUT_ROWS)[row]
            write_row(worker, args.out, out_row, column, gates + row * _PRODUCT_BYTES, TILE_ROWS)
        task = next_task(worker, worker.matrix_group)


def read_ahead_of_gated_project(worker: Worker, args: GatedProjectArguments) -> None:
    """Not for experts, which are chosen after the last barrier before them."""
    earlier_bytes = 0
    first, end = run_of(worker.matrix_group, worker.matrix_group.rank, _gated_task_count(worker, args))
    for task in range(first, end):
        for matrix in (args.gate, args.up):
            tile = _tile_address(matrix, 0, task % matrix.tiles)
            if not read_ahead(worker, tile, matrix.tile_bytes, earlier_bytes):
                return
            earlier_bytes += matrix.tile_bytes
