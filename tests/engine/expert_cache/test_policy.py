import functools
import itertools
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigtune import InputError, Settings
from rigtune.engine.base.settings import size_in_bytes
from rigtune.engine.expert_cache.banks import Bank
from rigtune.engine.expert_cache.policy import Policy
from rigtune.engine.expert_cache.replay import Replay
from rigtune.engine.expert_cache.traces import Trace, read_trace
from support.commands import refusal_of, result_of
from support.models import DATA

GRANITE = DATA / "traces" / "granite.npy"


def point_of(trace, slots):
    return Replay(trace).point(0, [Bank([*range(len(trace.layers))], slots)])


def most_hits(items, slots):
    """By trying every choice of what to keep."""

    @functools.cache
    def best(at, held):
        if at == len(items):
            return 0
        known = held | {items[at]}
        choices = itertools.combinations(known, min(slots, len(known)))
        return (items[at] in held) + max(best(at + 1, frozenset(kept)) for kept in choices)

    return best(0, frozenset())


@pytest.mark.parametrize("slots", [1, 3, 4])
def test_lru_and_the_optimum_against_their_definitions(slots):
    choices = np.random.default_rng(slots).integers(4, size=(30, 2, 1), dtype=np.int32)
    items, lru = (choices[:, :, 0] + [0, 4]).ravel().tolist(), functools.lru_cache(slots)(int)
    list(map(lru, items))
    point = point_of(Trace(choices, 4, [0, 1]), slots)
    assert (point.lru, point.optimal) == (lru.cache_info().hits / 60, most_hits(items, slots) / 60)


def test_real_routing_comes_near_the_optimum_with_few_uploads():
    curve = result_of("experts", "--trace", GRANITE, "--fractions", "0.1, 25%,0.5")["curve"]
    for point, least in zip(curve, (0.70, 0.74, 0.87), strict=True):
        assert least * point["optimal"] <= point["hit_rate"] <= point["optimal"]
        assert point["uploads_per_token"] <= point["lru_uploads_per_token"] / 5
    assert curve[0]["lru"] == 0 and curve[0]["estimated_decode_tps"] is None


def test_slots_stay_consistent_when_uploads_end_late_and_out_of_order():
    random, policy, uploading = np.random.default_rng(0), Policy([Bank([0, 2], 9), Bank([3], 2)], 24, 32, 8), []
    for token in read_trace(GRANITE).choices:
        started = policy.learn(token.ctypes.data, 1)
        uploading += started
        assert len(set(uploading)) == len(uploading) <= policy.most_uploading
        usable = policy.slots[policy.slots >= 0]
        assert not set(usable) & set(uploading) and (policy.holders[usable] == np.flatnonzero(policy.slots >= 0)).all()
        policy.filled(ended := [slot for slot in uploading if random.random() < 0.1])
        uploading = [slot for slot in uploading if slot not in ended]
    assert policy.uploads > 20 and np.flatnonzero(policy.hits).tolist() == [0, 2, 3]
    assert set(policy.holders[9:] // 32) == {3} and np.isfinite(policy.scores).all()


def llama_trace(*records):
    group = struct.pack("<5I2d3QI2Q", 0, 8, 2, 1, 4, 1.0, 1.0, 9, 9, 128, 2, 9, 9)
    lookups = (struct.pack(f"<{3 + len(ids)}i", layer, 2, len(ids), *ids) for layer, ids in records)
    return b"MCT1" + struct.pack("<3I", 5, 2, 1) + group + b"".join(lookups)


def test_llama_cpps_trace_is_read_without_its_prompts_or_a_cut_end(tmp_path):
    records = [
        (1, [0, 1, 2, 3]),
        (4, [6, 7]),
        (1, [1, 2]),
        (4, [3, 4]),
        (1, [5, 6]),
        (4, [0, 7]),
        (1, [1, 2]),
        (4, [1, 2]),
    ]
    (tmp_path / "t").write_bytes(llama_trace(*records)[:-3])
    trace = read_trace(tmp_path / "t")
    assert (trace.choices.tolist(), trace.experts, trace.layers) == ([[[1, 2], [3, 4]], [[5, 6], [0, 7]]], 8, [1, 4])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "neither"),
        (llama_trace()[:30], "cut short"),
        (llama_trace((1, [1, 9])), "outside 0 to 7"),
        (np.zeros((2, 2), int), "tokens x layers x used"),
        (np.zeros((2, 2, 2), int), "twice"),
        (np.full((2, 2, 1), -1), "outside"),
    ],
    ids=range(6),
)
def test_a_malformed_trace_is_named(content, cause, tmp_path):
    (tmp_path / "t.npy").write_bytes(content) if isinstance(content, bytes) else np.save(tmp_path / "t.npy", content)
    with pytest.raises(InputError, match=cause):
        read_trace(tmp_path / "t.npy")


def test_a_damaged_trace_is_read_or_refused(tmp_path):
    np.save(tmp_path / "t.npy", np.arange(8).reshape(2, 2, 2))

    @settings(derandomize=True, database=None, deadline=None, max_examples=300)
    @given(
        st.sampled_from([llama_trace((1, [1, 2]), (4, [3, 4])), (tmp_path / "t.npy").read_bytes()]),
        st.integers(0, 130),
        st.binary(max_size=4),
    )
    def check(whole, at, junk):
        (tmp_path / "t").write_bytes(whole[:at] + junk + whole[at + len(junk) :])
        with suppress(InputError):
            trace = read_trace(tmp_path / "t")
            assert 0 <= trace.choices.min() <= trace.choices.max() < trace.experts

    check()


def test_a_recording_is_saved_and_replays_the_same(known_ceiling, chat_model, tmp_path):
    flags = ["--fractions", "0.25,1", "--pcie", 1]
    recorded = result_of("experts", chat_model, "-n", 600, "--save", tmp_path / "t.npy", *flags)
    assert np.load(tmp_path / "t.npy").shape == (600, 2, 2) and np.sum(recorded["use"]) == pytest.approx(4, abs=0.01)
    assert recorded["estimated_break_even"] == pytest.approx(1 - 1e9 / recorded["host_bytes_per_second"])
    assert recorded["estimated_uncached_tps"] < recorded["curve"][1]["estimated_decode_tps"]
    replayed = result_of("experts", "--trace", tmp_path / "t.npy", *flags[:2])
    assert replayed["curve"][0]["hit_rate"] == recorded["curve"][0]["hit_rate"]
    assert "The trace has 24 layers" in refusal_of("experts", chat_model, "--trace", GRANITE)


@pytest.mark.parametrize(
    ("typed", "size_bytes"), [("10 %", 100), ("6gib", 6 * 2**30), ("1.5GB", 15 * 10**8), ("2g", 2**31), (4096, 4096)]
)
def test_sizes_as_people_type_them(typed, size_bytes):
    size = Settings(expert_cache=typed).expert_cache
    assert size_in_bytes(size, 1000) == size_bytes and Settings(expert_cache=size).expert_cache == size
