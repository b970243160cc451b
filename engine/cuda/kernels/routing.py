"""The kernels around a mixture of experts: choose them, list each one's tokens, and add up their answers.

An assignment is one token sent to one expert. It is numbered token * used + rank, which is also its row in the buffers
between the experts' matrices.
"""

import math
from dataclasses import dataclass

from rigtune.engine.cuda.kernels.batch import Tokens
from rigtune.engine.cuda.kernels.buffers import FLOAT_BYTES, Rows, own_columns
from rigtune.engine.cuda.staging.kernel import Address, ConstantAddress, Float, Int
from rigtune.engine.cuda.staging.values import F32, I32, LANES, Pointer, Value, Variable
from rigtune.engine.cuda.staging.warp import Warp
from rigtune.engine.plan.operands import CHOICE_WORDS

ROUTE_SHARED_ROWS = 3  # of a float for each expert, padded
_WEIGHT_WORD = 2  # of a choice. The expert comes first, in 64 bits
_SMALLEST_TOTAL = 2.0**-14  # as llama.cpp has it


@dataclass(frozen=True)
class Choices:
    rows: Rows  # [tokens][used * CHOICE_WORDS]. No rows for a dense product
    used: Int
    slots: ConstantAddress  # int32[experts]: where each lies, or -1 if it is left to the CPU. None if all are in order

    def at(self, token: Value, rank: Value) -> Pointer:
        return self.rows.at(token, rank * CHOICE_WORDS)

    def expert_of(self, assignment: Value, mask: Value | None = None) -> Value:
        return self.at(assignment // self.used, assignment % self.used).load(I32, mask)

    def slot_of(self, expert: Value) -> Value:
        has_table = self.slots.is_given
        return (self.slots + expert * 4).load(I32, has_table).where(has_table, expert)


@dataclass(frozen=True)
class ExpertLists:
    address: Address  # int32[experts][1 + capacity]: how many assignments an expert has, then which
    capacity: Int

    def count_at(self, expert: Value) -> Pointer:
        return self.address + expert * (self.capacity + 1) * 4

    def entry_at(self, expert: Value, index: Value) -> Pointer:
        return self.count_at(expert) + (index + 1) * 4


def _float_at(row: Pointer, index: Value) -> Pointer:
    return row + index * FLOAT_BYTES


def _best(scores: Pointer, first: Value, end: Value, passed_over: Value) -> tuple[Value, Value]:
    """Return the highest score of a range but one, and its index: the earliest of equal ones, and always within it."""
    warp = first.warp
    highest = Variable(warp.constant(F32, -math.inf))
    found = Variable(first)
    with warp.loop(first, end, LANES) as start:
        index = start + warp.lane
        takes_part = (index < end) & index.differs_from(passed_over)
        score = _float_at(scores, index).load(F32, takes_part)
        is_better = takes_part & (score > highest.value)
        highest.value = score.where(is_better, highest.value)
        found.value = index.where(is_better, found.value)
    peak = warp.largest(highest.value)
    earliest = warp.fold(found.value.where(highest.value.equals(peak), end - 1), Value.at_most)
    return peak, warp.first(earliest)


def _drop_weak_groups(selection: Pointer, group_scores: Pointer, experts: Value, groups: Value, kept: Value) -> None:
    """A group's score is the sum of its two best selection scores. Of equal ones, the earlier is kept."""
    warp = experts.warp
    size = experts // groups
    with warp.loop(0, groups) as group:
        best, index = _best(selection, group * size, (group + 1) * size, passed_over=experts)
        second, _ = _best(selection, group * size, (group + 1) * size, passed_over=index)
        _float_at(group_scores, group).store(best + second, mask=warp.lane.equals(0))
    warp.converge()
    with warp.loop(0, experts, LANES) as first:
        expert = first + warp.lane
        own_group = (expert // size).at_most(groups - 1)
        own_score = _float_at(group_scores, own_group).load(F32)
        ahead = Variable(warp.integer(0))
        with warp.loop(0, groups) as group:
            score = _float_at(group_scores, group).load(F32)
            is_ahead = (score > own_score) | (score.equals(own_score) & (group < own_group))
            ahead.value += is_ahead.convert("zext", I32)
        _float_at(selection, expert).store(own_score.like(-math.inf), mask=ahead.value >= kept)
    warp.converge()


def _softmax(scores: Pointer, experts: Value, out: Pointer) -> None:
    warp = experts.warp
    peak, _ = _best(scores, warp.integer(0), experts, passed_over=experts)
    total = warp.zeroed()
    with warp.loop(0, experts, LANES) as first:
        expert = first + warp.lane
        odds = warp.exp(_float_at(scores, expert).load(F32) - peak).where(expert < experts, 0.0)
        _float_at(out, expert).store(odds)
        total.value += odds
    whole = warp.sum(total.value)
    with warp.loop(0, experts, LANES) as first:
        own = _float_at(out, first + warp.lane)
        own.store(own.load(F32) / whole)


def route(
    warp: Warp,
    tokens: Tokens,
    scores: Rows,
    choices: Choices,
    softmax: Int,
    normalise: Int,
    bias: ConstantAddress,  # float32[experts], or none
    groups: Int,
    groups_used: Int,
    expert_scales: ConstantAddress,  # the same
) -> None:
    """A warp is a token. Experts are chosen by a selection score, and weighted by their plain scores."""
    token = tokens.first + warp.block[0]
    experts = scores.columns
    row_bytes = (experts + (LANES - 1)) // LANES * LANES * FLOAT_BYTES
    weights = warp.shared
    selection = weights + row_bytes
    with warp.loop(0, experts, LANES) as first:
        _float_at(weights, first + warp.lane).store(scores.read(token, first + warp.lane))
    with warp.when(softmax > 0):
        _softmax(scores.at(token), experts, weights)
    selects_by_weight = bias.is_given | (groups > 1)
    with warp.loop(0, experts, LANES) as first:
        expert = first + warp.lane
        biased = _float_at(weights, expert).load(F32) + _float_at(bias, expert).load(F32, bias.is_given)
        _float_at(selection, expert).store(biased.where(selects_by_weight, scores.read(token, expert)))
    warp.converge()
    with warp.when(groups > 1):
        _drop_weak_groups(selection, selection + row_bytes, experts, groups, groups_used)

    chosen = selection + row_bytes  # int32[used]
    total = warp.zeroed()
    with warp.loop(0, choices.used) as rank:
        _, expert = _best(selection, warp.integer(0), experts, passed_over=experts)
        total.value += _float_at(weights, expert).load(F32)
        warp.converge()
        _float_at(selection, expert).store(warp.constant(F32, -math.inf), mask=warp.lane.equals(0))
        _float_at(chosen, rank).store(expert, mask=warp.lane.equals(0))
        warp.converge()

    divisor = total.value.at_least(_SMALLEST_TOTAL).where(normalise > 0, 1.0)
    padded_ranks = (choices.used * CHOICE_WORDS + (LANES - 1)) // LANES * (LANES // CHOICE_WORDS)
    with warp.loop(0, padded_ranks, LANES) as first:
        rank = first + warp.lane
        expert = _float_at(chosen, rank).load(I32, rank < choices.used)
        own_scale = _float_at(expert_scales, expert).load(F32, expert_scales.is_given)
        weight = _float_at(weights, expert).load(F32) / divisor * own_scale.where(expert_scales.is_given, 1.0)
        zero = warp.integer(0)
        choices.at(token, rank).store(expert, zero, weight.convert("bitcast", I32), zero, mask=rank < padded_ranks)


def list_assignments(warp: Warp, tokens: Tokens, choices: Choices, lists: ExpertLists) -> None:
    """A warp is an expert, along the y axis."""
    expert = warp.block[1]
    earlier_lanes = (warp.integer(1) << warp.lane) - 1
    count = Variable(warp.integer(0), uniform=True)
    end = tokens.end * choices.used
    with warp.loop(tokens.first * choices.used, end, LANES) as first:
        assignment = first + warp.lane
        is_own = (assignment < end) & choices.expert_of(assignment, assignment < end).equals(expert)
        own_lanes = warp.ballot(is_own)
        index = count.value + warp.bits_set(own_lanes & earlier_lanes)
        # Scores that are not numbers can send one token to an expert many times.
        lists.entry_at(expert, index).store(assignment, mask=is_own & (index < lists.capacity))
        count.value += warp.bits_set(own_lanes)
    lists.count_at(expert).store(count.value.at_most(lists.capacity), mask=warp.lane.equals(0))


def combine(
    warp: Warp, tokens: Tokens, source: Rows, choices: Choices, out: Rows, scale: Float, accumulate: Int
) -> None:
    token = tokens.first + warp.block[0]
    with own_columns(warp, out.columns) as first:
        total = warp.zeroed()
        with warp.loop(0, choices.used) as rank:
            choice = choices.at(token, rank)
            with warp.when(choices.slot_of(choice.load(I32)) >= 0):
                weight = (choice + _WEIGHT_WORD * FLOAT_BYTES).load(F32)
                answer = source.read(token * choices.used + rank, first + warp.lane)
                total.value = warp.fma(answer, weight * scale, total.value)
        out.add_or_write(token, first, total.value, accumulate)
