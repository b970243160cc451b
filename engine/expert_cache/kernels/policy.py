"""Decides which experts a cache holds, and replays two rival policies. An item is layer * experts + id."""

import math

from numba import float64, int64

from rigtune.engine.kernels.codegen.addresses import bytes_at, floats_at, ints_at, viewer, words_at
from rigtune.engine.kernels.codegen.records import Address, Float64, Record
from rigtune.engine.kernels.codegen.staging import compiled

_CHOICE_BYTES = 4
_ABSENT = -(2**31)
_RESCALE_ABOVE = 2.0**20


class PolicyState(Record):
    layers: int
    experts: int
    used: int
    layer_banks: Address  # int64[layers]: -1 for one that is not cached
    bank_starts: Address  # int64[banks + 1]: their first slots
    scores: Address  # float32[items]
    slots: Address  # int32[items]: -1 until its upload has ended
    claimed: Address  # uint8[items]: it has a slot, even if its upload has not ended
    holders: Address  # int32[slots]: an item, or -1
    hits: Address  # int64[layers]
    candidates: Address  # int32[layers * used]: the latest token's misses, or -1 once refused
    admitted: Address  # int32[admitted_count]: the slots that they were given
    admitted_count: int = 0
    weight: Float64 = 1.0  # of one use. It grows, so that older uses count for less without being touched
    growth: Float64  # per token
    margin: Float64  # in uses


_policy_at = viewer(PolicyState)


@compiled
def _weakest(policy: PolicyState, bank: int) -> tuple[int, float]:
    """Return a free slot, or else the slot of the item with the lowest score among those that are not uploading."""
    scores = floats_at(policy.scores)
    found = -1
    lowest = math.inf
    for slot in range(ints_at(policy.bank_starts)[bank], ints_at(policy.bank_starts)[bank + 1]):
        item = words_at(policy.holders)[slot]
        if item < 0:
            return slot, -math.inf
        if scores[item] < lowest and words_at(policy.slots)[item] >= 0:
            found = slot
            lowest = float64(scores[item])
    return found, lowest


@compiled
def _strongest(policy: PolicyState, count: int) -> int:
    """Return the candidate with the highest score that has no slot yet and whose bank may still take one, or -1."""
    found = int64(-1)
    highest = -math.inf
    for index in range(count):
        item = int64(words_at(policy.candidates)[index])
        if item >= 0 and floats_at(policy.scores)[item] > highest and not bytes_at(policy.claimed)[item]:
            found = item
            highest = float64(floats_at(policy.scores)[item])
    return found


@compiled
def _admit(policy: PolicyState, count: int, room: int) -> None:
    candidates = words_at(policy.candidates)
    banks = ints_at(policy.layer_banks)
    while policy.admitted_count < room:
        item = _strongest(policy, count)
        if item < 0:
            return
        bank = banks[item // policy.experts]
        slot, lowest = _weakest(policy, bank)
        if floats_at(policy.scores)[item] <= lowest + policy.margin * policy.weight:
            for index in range(count):  # nor would the bank's other candidates pass
                if candidates[index] >= 0 and banks[candidates[index] // policy.experts] == bank:
                    candidates[index] = -1
            continue
        victim = words_at(policy.holders)[slot]
        if victim >= 0:
            words_at(policy.slots)[victim] = -1
            bytes_at(policy.claimed)[victim] = 0
        words_at(policy.holders)[slot] = item
        bytes_at(policy.claimed)[item] = 1
        words_at(policy.admitted)[policy.admitted_count] = slot
        policy.admitted_count += 1


@compiled
def _learn_token(policy: PolicyState, choices: Address, room: int) -> None:
    scores = floats_at(policy.scores)
    policy.weight *= policy.growth
    if policy.weight > _RESCALE_ABOVE:
        for item in range(policy.layers * policy.experts):
            scores[item] = scores[item] / policy.weight if scores[item] > 1 / _RESCALE_ABOVE else 0
        policy.weight = 1
    count = 0
    for layer in range(policy.layers):
        for rank in range(policy.used):
            item = layer * policy.experts + words_at(choices)[layer * policy.used + rank]
            scores[item] += policy.weight
            if not bytes_at(policy.claimed)[item] and ints_at(policy.layer_banks)[layer] >= 0:
                words_at(policy.candidates)[count] = item
                count += 1
    _admit(policy, count, room)


def learn(policy_address: Address, choices: Address, tokens: int, room: int) -> None:
    """Count the hits among a batch's int32[tokens][layers][used] experts. Then give slots to at most `room` misses."""
    policy = _policy_at(policy_address)
    choices_per_token = policy.layers * policy.used
    for index in range(tokens * choices_per_token):
        layer = index // policy.used % policy.layers
        ints_at(policy.hits)[layer] += words_at(policy.slots)[layer * policy.experts + words_at(choices)[index]] >= 0
    policy.admitted_count = 0
    for token in range(tokens):
        _learn_token(policy, choices + _CHOICE_BYTES * token * choices_per_token, room)


def replay_keeping_lowest(
    items: Address, keys: Address, count: int, slots: int, tree: Address, leaves: int, hits: Address
) -> None:
    """Replay a cache that, after each use, holds the items whose latest keys are lowest.

    With the time of the next use as key it is the optimum, and with minus the time of this use it is LRU.
    `items` and `keys` are int32[count], and `hits` is int64[1]. `tree` is int32[2 * leaves]: a tournament of maxima
    over the items, which starts full of the lowest 32-bit number.
    """
    best = words_at(tree)
    held = 0
    for index in range(count):
        node = leaves + words_at(items)[index]
        key = words_at(keys)[index]
        ints_at(hits)[0] += best[node] != _ABSENT
        held += best[node] == _ABSENT
        while True:
            best[node] = key
            while node > 1:
                node //= 2
                best[node] = max(best[2 * node], best[2 * node + 1])
            if held <= slots:
                break
            while node < leaves:  # down to the item with the highest key, which the next round removes
                node = 2 * node + (best[2 * node] != best[node])
            key = _ABSENT
            held -= 1
