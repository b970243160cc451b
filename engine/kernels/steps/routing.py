"""The steps around a mixture of experts: choose them, sort tokens by them, and add up their answers.

A slot is one visit of a token to an expert, numbered token * used + rank.
"""

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import Record, floats_at, ints_at, record, viewer, words_at
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.rows import BUFFER, row_address
from rigtune.engine.kernels.threads.worker import my_share

MAX_GROUP_ROWS = 128  # their activations stay in the L2 cache while tiles pass over them
_COMBINE_COLUMNS = 128
_SMALLEST_TOTAL = 2.0**-14  # as llama.cpp has it

CHOICE = record("expert", weight=np.float32)
GROUP = record("expert first count")  # a run of the sorted slots
# Offsets in a worker's own memory. `groups` starts with their number; -1 there means a dense product.
GROUPING = record("groups slots")

ROUTE = record("used softmax normalise bias groups groups_used expert_scales scratch", scores=BUFFER, out=BUFFER)
# `cached` lists each expert's place on a GPU, or -1, and `answers` are the GPU's weighted sums. Both may be 0.
SORT = record("experts used counts cached", choices=BUFFER, grouping=GROUPING)
COMBINE = record("used accumulate cached answers", source=BUFFER, choices=BUFFER, out=BUFFER, scale=np.float32)

_choice_at, _group_at = viewer(CHOICE), viewer(GROUP)
_CHOICE_BYTES, _GROUP_BYTES = CHOICE.itemsize, GROUP.itemsize


@compiled
def choice_of(row: int, rank: int) -> Record:
    return _choice_at(row + rank * _CHOICE_BYTES)


@compiled
def _is_cached(step: Record, expert: int) -> bool:
    return step.cached != 0 and words_at(step.cached)[expert] >= 0


@compiled
def sorted_group(worker: Record, grouping: Record, index: int) -> Record:
    return _group_at(worker.private + grouping.groups + 8 + index * _GROUP_BYTES)


@compiled
def _drop_weak_groups(step: Record, merits: int, strengths: int) -> None:
    size, merit, strength = step.scores.columns // step.groups, floats_at(merits), floats_at(strengths)
    for group in range(step.groups):
        best = second = -np.inf
        for expert in range(group * size, (group + 1) * size):
            best, second = max(best, merit[expert]), max(second, min(best, merit[expert]))
        strength[group] = best + second
    for group in range(step.groups):
        ahead = 0
        for other in range(step.groups):
            ahead += strength[other] > strength[group] or (strength[other] == strength[group] and other < group)
        for expert in range(group * size, (group + 1) * size if ahead >= step.groups_used else 0):
            merit[expert] = -np.inf


@compiled
def _choose_best(step: Record, merits: int, row: int) -> None:
    """An insertion sort that keeps only the best."""
    merit = floats_at(merits)
    for expert in range(step.scores.columns):
        rank = min(expert, step.used)
        while rank > 0 and merit[expert] > merit[choice_of(row, rank - 1).expert]:
            if rank < step.used:
                choice_of(row, rank).expert = choice_of(row, rank - 1).expert
            rank -= 1
        if rank < step.used:
            choice_of(row, rank).expert = expert


def route(worker: Record, step: Record) -> None:
    columns, weights = step.scores.padded_columns, worker.private + step.scratch
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        merits, row = row_address(worker, step.scores, token), row_address(worker, step.out, token)
        vectors.scale(weights, merits, 1.0, columns)
        if step.softmax:
            vectors.show_only(weights, 0, step.scores.columns, columns)
            total = vectors.exponentiate(weights, vectors.largest(weights, -np.inf, columns), columns)
            vectors.scale(weights, weights, 1 / total, columns)
        if step.bias or step.groups > 1:
            merits = weights + 4 * columns
            vectors.scale(merits, weights, 1.0, columns)
            if step.bias:
                vectors.add_scaled(merits, step.bias, 1.0, columns)
            if step.groups > 1:
                _drop_weak_groups(step, merits, merits + 4 * columns)
        _choose_best(step, merits, row)
        total = np.float32(0)
        for rank in range(step.used):
            total += floats_at(weights)[choice_of(row, rank).expert]
        for rank in range(step.used):
            choice = choice_of(row, rank)
            choice.weight = floats_at(weights)[choice.expert] / (max(total, _SMALLEST_TOTAL) if step.normalise else 1)
            if step.expert_scales:
                choice.weight *= floats_at(step.expert_scales)[choice.expert]


def sort_slots(worker: Record, step: Record) -> None:
    """Group the slots by expert, so that each expert's weights are read once for all its tokens."""
    counts, slots = ints_at(worker.private + step.counts), ints_at(worker.private + step.grouping.slots)
    for expert in range(step.experts):
        counts[expert] = 0
    for token in range(worker.first_token, worker.end_token):
        row = row_address(worker, step.choices, token)
        for rank in range(step.used):
            counts[choice_of(row, rank).expert] += not _is_cached(step, choice_of(row, rank).expert)

    start = group_count = 0
    for expert in range(step.experts):
        first, end = start, start + counts[expert]
        while first < end:
            group = sorted_group(worker, step.grouping, group_count)
            group.expert, group.first, group.count = expert, first, min(MAX_GROUP_ROWS, end - first)
            group_count += 1
            first += MAX_GROUP_ROWS
        counts[expert], start = start, end
    ints_at(worker.private + step.grouping.groups)[0] = group_count

    for token in range(worker.first_token, worker.end_token):
        row = row_address(worker, step.choices, token)
        for rank in range(step.used):
            expert = choice_of(row, rank).expert
            if not _is_cached(step, expert):
                slots[counts[expert]] = token * step.used + rank
                counts[expert] += 1


def combine(worker: Record, step: Record) -> None:
    columns = step.out.padded_columns
    pieces = (columns + _COMBINE_COLUMNS - 1) // _COMBINE_COLUMNS
    first, end = my_share(worker, worker.first_token * pieces, worker.end_token * pieces)
    for piece in range(first, end):
        token, column = piece // pieces, piece % pieces * _COMBINE_COLUMNS
        out, row = row_address(worker, step.out, token) + 4 * column, row_address(worker, step.choices, token)
        count = min(_COMBINE_COLUMNS, columns - column)
        if not step.accumulate:
            vectors.fill(out, 0.0, count)
        any_cached = False
        for rank in range(step.used):
            if _is_cached(step, choice_of(row, rank).expert):
                any_cached = True
                continue
            answer = row_address(worker, step.source, token * step.used + rank) + 4 * column
            weight = step.scale * choice_of(row, rank).weight
            vectors.add_scaled(out, answer, weight, count)
        if any_cached:
            answer = step.answers + 4 * ((token - worker.first_token) * columns + column)
            vectors.add_scaled(out, answer, step.scale, count)
