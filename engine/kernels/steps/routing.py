"""The steps around a mixture of experts: choose them, sort tokens by them, and add up their answers.

An assignment is one token sent to one expert. It is numbered token * used + rank, which is also its row in the buffers
between the experts' matrices.
"""

import math

from numba import float32

from rigtune.engine.kernels import ranking, vectors
from rigtune.engine.kernels.activations import activate
from rigtune.engine.kernels.codegen.addresses import floats_at, ints_at, viewer, words_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, INT_BYTES, Address, Record, Scratch
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.buffers import BufferView, float_address, row_address
from rigtune.engine.kernels.threads.tasks import my_share
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.plan.operands import CHOICE_WORDS

MAX_RUN_ROWS = 128  # their activations stay in the L2 cache while tiles pass over them
_COMBINE_COLUMNS = 128  # that a worker takes at a time
_SMALLEST_TOTAL = 2.0**-14  # as llama.cpp has it


class Choice(Record):
    """A row of the buffer of choices holds one for each expert used, best first."""

    expert: int
    weight: float


class ExpertRun(Record):
    """Sorted assignments that go to one expert, and pass over its weights together."""

    expert: int
    first: int
    count: int  # at most MAX_RUN_ROWS


class SortedAssignments(Record):
    assignments: Scratch  # int64[tokens * used], in the order of their experts
    runs: Scratch  # their number as an int64, then ExpertRun[that number]


_choice_at = viewer(Choice)
_run_at = viewer(ExpertRun)
_CHOICE_BYTES = Choice.dtype.itemsize
assert _CHOICE_BYTES == FLOAT_BYTES * CHOICE_WORDS  # as a GPU writes them
_RUN_BYTES = ExpertRun.dtype.itemsize


@compiled
def choice_of(choices: Address, rank: int) -> Choice:
    return _choice_at(choices + rank * _CHOICE_BYTES)


@compiled
def expert_run(worker: Worker, by_expert: SortedAssignments, index: int) -> ExpertRun:
    return _run_at(worker.private + by_expert.runs + INT_BYTES + index * _RUN_BYTES)


@compiled
def _is_on_a_gpu(cache_slots: Address, expert: int) -> bool:
    return cache_slots != 0 and words_at(cache_slots)[expert] >= 0


class AddBandsArguments(Record):
    bands: BufferView  # [tokens][bands * out's padded columns]: the products of each band of a router's columns
    out: BufferView  # [tokens][the router's rows]
    bias: Address  # float32[out's padded columns], or none
    activation: int
    limit: float


def add_bands(worker: Worker, args: AddBandsArguments) -> None:
    columns = args.out.padded_columns
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        out = row_address(worker, args.out, token)
        vectors.fill(out, 0.0, columns)
        for start in range(0, args.bands.columns, columns):
            vectors.add_scaled(out, float_address(worker, args.bands, token, start), 1.0, columns)
        if args.bias:
            vectors.add_scaled(out, args.bias, 1.0, columns)
        activate(out, args.activation, args.limit, columns)


class RouteArguments(Record):
    scores: BufferView  # [tokens][experts]
    choices: BufferView  # [tokens] of Choice[used]
    used: int
    softmax: bool
    normalise: bool
    bias: Address  # float32[experts], or none
    groups: int
    groups_used: int
    expert_scales: Address  # float32[experts], or none
    rows: Scratch  # float32[3][padded experts]: weights, selection scores, and group scores or keys


@compiled
def _drop_weak_groups(args: RouteArguments, selection_scores: Address, group_scores: Address) -> None:
    """A group's score is the sum of its two best selection scores. Of equal ones, the earlier is kept."""
    size = args.scores.columns // args.groups
    selection_score = floats_at(selection_scores)
    group_score = floats_at(group_scores)
    for group in range(args.groups):
        best = -math.inf
        second = -math.inf
        for expert in range(group * size, (group + 1) * size):
            second = max(second, min(best, selection_score[expert]))
            best = max(best, selection_score[expert])
        group_score[group] = best + second
    for group in range(args.groups):
        ahead = 0
        for other in range(args.groups):
            ahead += group_score[other] > group_score[group] or (
                group_score[other] == group_score[group] and other < group
            )
        if ahead >= args.groups_used:
            for expert in range(group * size, (group + 1) * size):
                selection_score[expert] = -math.inf


@compiled
def _choose_best(args: RouteArguments, selection_scores: Address, keys: Address, choices: Address) -> None:
    ranking.write_keys(keys, selection_scores, args.scores.columns, args.scores.padded_columns)
    for rank in range(args.used):
        choice_of(choices, rank).expert = ranking.take_best(keys, args.scores.padded_columns)


def route(worker: Worker, args: RouteArguments) -> None:
    """Experts are chosen by a selection score, which may have a bias, and weighted by their plain scores."""
    columns = args.scores.padded_columns
    weights = worker.private + args.rows
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        selection_scores = row_address(worker, args.scores, token)
        vectors.copy(weights, selection_scores, columns)
        if args.softmax:
            vectors.show_only(weights, 0, args.scores.columns, columns)
            total = vectors.exponentiate(weights, vectors.largest(weights, -math.inf, columns), columns)
            vectors.scale(weights, weights, 1 / total, columns)
        if args.bias or args.groups > 1:
            selection_scores = weights + FLOAT_BYTES * columns
            vectors.copy(selection_scores, weights, columns)
            if args.bias:
                vectors.add_scaled(selection_scores, args.bias, 1.0, columns)
            if args.groups > 1:
                _drop_weak_groups(args, selection_scores, selection_scores + FLOAT_BYTES * columns)

        choices = row_address(worker, args.choices, token)
        _choose_best(args, selection_scores, weights + 2 * FLOAT_BYTES * columns, choices)
        total = float32(0)
        for rank in range(args.used):
            total += floats_at(weights)[choice_of(choices, rank).expert]
        divisor = max(total, _SMALLEST_TOTAL) if args.normalise else 1
        for rank in range(args.used):
            choice = choice_of(choices, rank)
            choice.weight = floats_at(weights)[choice.expert] / divisor
            if args.expert_scales:
                choice.weight *= floats_at(args.expert_scales)[choice.expert]


class SortArguments(Record):
    choices: BufferView  # [tokens] of Choice[used]
    by_expert: SortedAssignments
    experts: int
    used: int
    cache_slots: Address  # int32[experts]: each one's slot on a GPU, or -1. None without a GPU
    counts: Scratch  # int64[experts]


def sort_by_expert(worker: Worker, args: SortArguments) -> None:
    """A counting sort of the CPU's assignments, so that each expert's weights are read once for all its tokens."""
    counts = ints_at(worker.private + args.counts)
    for expert in range(args.experts):
        counts[expert] = 0
    for token in range(worker.first_token, worker.end_token):
        choices = row_address(worker, args.choices, token)
        for rank in range(args.used):
            expert = choice_of(choices, rank).expert
            counts[expert] += not _is_on_a_gpu(args.cache_slots, expert)

    start = 0
    run_count = 0
    for expert in range(args.experts):
        end = start + counts[expert]
        counts[expert] = start  # from here on, where its next assignment goes
        while start < end:
            run = expert_run(worker, args.by_expert, run_count)
            run.expert = expert
            run.first = start
            run.count = min(MAX_RUN_ROWS, end - start)
            run_count += 1
            start += run.count
    ints_at(worker.private + args.by_expert.runs)[0] = run_count

    assignments = ints_at(worker.private + args.by_expert.assignments)
    for token in range(worker.first_token, worker.end_token):
        choices = row_address(worker, args.choices, token)
        for rank in range(args.used):
            expert = choice_of(choices, rank).expert
            if not _is_on_a_gpu(args.cache_slots, expert):
                assignments[counts[expert]] = token * args.used + rank
                counts[expert] += 1


class CombineArguments(Record):
    source: BufferView  # [tokens * used][columns]
    choices: BufferView  # [tokens] of Choice[used]
    out: BufferView  # [tokens][columns]
    used: int
    scale: float
    accumulate: bool
    cache_slots: Address  # as for the sort


def combine(worker: Worker, args: CombineArguments) -> None:
    columns = args.out.padded_columns
    pieces = (columns + _COMBINE_COLUMNS - 1) // _COMBINE_COLUMNS
    first, end = my_share(worker, worker.first_token * pieces, worker.end_token * pieces)
    for piece in range(first, end):
        token = piece // pieces
        column = piece % pieces * _COMBINE_COLUMNS
        count = min(_COMBINE_COLUMNS, columns - column)
        out = float_address(worker, args.out, token, column)
        choices = row_address(worker, args.choices, token)
        if not args.accumulate:
            vectors.fill(out, 0.0, count)
        for rank in range(args.used):
            choice = choice_of(choices, rank)
            if not _is_on_a_gpu(args.cache_slots, choice.expert):
                answer = float_address(worker, args.source, token * args.used + rank, column)
                vectors.add_scaled(out, answer, args.scale * choice.weight, count)
