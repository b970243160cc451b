"""Decides which experts a cache holds, and replays two rival policies. An item is layer * experts + id."""

import numpy as np

from rigtune.engine.kernels.codegen.addresses import Record, bytes_at, floats_at, ints_at, record, viewer, words_at
from rigtune.engine.kernels.codegen.staging import compiled

POLICY = record(
    "layers experts used layer_banks bank_starts "  # a layer's bank is -1 if it is not cached
    "scores slots claimed "  # by item. A claimed one has a slot, which `slots` shows once its upload has ended
    "holders hits candidates admitted admitted_count",
    weight=np.float64,  # of one use. It grows, so that older uses count for less without being touched
    growth=np.float64,
    margin=np.float64,
)
_policy_at = viewer(POLICY)
_NEVER = 2**31 - 1


@compiled
def _weakest(policy: Record, bank: int) -> tuple[int, float]:
    """Return a free slot, or else the slot of the item with the lowest score among those that are not uploading."""
    scores, found, lowest = floats_at(policy.scores), -1, np.inf
    for slot in range(ints_at(policy.bank_starts)[bank], ints_at(policy.bank_starts)[bank + 1]):
        item = words_at(policy.holders)[slot]
        if item < 0:
            return slot, -np.inf
        if scores[item] < lowest and words_at(policy.slots)[item] >= 0:
            found, lowest = slot, np.float64(scores[item])
    return found, lowest


@compiled
def _strongest(policy: Record, count: int) -> np.int64:
    """Return the candidate with the highest score that has no slot yet and whose bank may still take one, or -1."""
    found, highest = np.int64(-1), -np.inf
    for index in range(count):
        item = np.int64(words_at(policy.candidates)[index])
        if item >= 0 and floats_at(policy.scores)[item] > highest and not bytes_at(policy.claimed)[item]:
            found, highest = item, np.float64(floats_at(policy.scores)[item])
    return found


@compiled
def _admit(policy: Record, count: int, room: int) -> None:
    candidates, banks = words_at(policy.candidates), ints_at(policy.layer_banks)
    policy.admitted_count = 0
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
        else:
            victim = words_at(policy.holders)[slot]
            if victim >= 0:
                words_at(policy.slots)[victim], bytes_at(policy.claimed)[victim] = -1, 0
            words_at(policy.holders)[slot], bytes_at(policy.claimed)[item] = item, 1
            words_at(policy.admitted)[policy.admitted_count] = slot
            policy.admitted_count += 1


def learn(address: int, choices: int, room: int) -> None:
    """Count one token's hits, and give slots to at most `room` of its misses."""
    policy, count = _policy_at(address), 0
    scores = floats_at(policy.scores)
    policy.weight *= policy.growth
    if policy.weight > 2.0**20:
        for item in range(policy.layers * policy.experts):
            scores[item] = scores[item] / policy.weight if scores[item] > 2.0**-20 else 0
        policy.weight = 1
    for layer in range(policy.layers):
        for rank in range(policy.used):
            item = layer * policy.experts + words_at(choices)[layer * policy.used + rank]
            scores[item] += policy.weight
            ints_at(policy.hits)[layer] += words_at(policy.slots)[item] >= 0
            words_at(policy.candidates)[count] = item
            count += not bytes_at(policy.claimed)[item] and ints_at(policy.layer_banks)[layer] >= 0
    _admit(policy, count, room)


def replay_keeping_lowest(items: int, keys: int, count: int, slots: int, tree: int, leaves: int, hits: int) -> None:
    """Replay a cache that, after each use, holds the items whose latest keys are lowest.

    With the time of the next use as key it is the optimum, and with minus the time of this use it is LRU.
    `tree` is a tournament of maxima over the items, which starts full of the lowest 32-bit number.
    """
    best, absent, held = words_at(tree), -_NEVER - 1, 0
    for index in range(count):
        node, key = leaves + words_at(items)[index], words_at(keys)[index]
        ints_at(hits)[0] += best[node] != absent
        held += best[node] == absent
        while True:
            best[node] = key
            while node > 1:
                node //= 2
                best[node] = max(best[2 * node], best[2 * node + 1])
            if held <= slots:
                break
            while node < leaves:
                node = 2 * node + (best[2 * node] != best[node])
            key, held = absent, held - 1
