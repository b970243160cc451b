import random

import pytest

from rigtune.engine.telemetry.monitor.throttle import DropWatch
from rigtune.engine.telemetry.readings import CoreReading, DimmReading, MachineSample, TokenRates, Traffic
from support.machines import made_up_machine

ONSET = 100
STEADY = {"gbps": 60, "celsius": None, "own": 4, "others": 0, "ghz": 3, "counted": False, "cycles": None, "prompt": 0}


def drops_in(story, seconds=200, seed=0):
    """`story` gives what differs from a steady load at each second."""
    watch, noise, drops = DropWatch(made_up_machine()), random.Random(seed), []
    for second in range(seconds):
        now = STEADY | story(second)
        sample = MachineSample(
            time=second,
            bandwidth=[Traffic("node", 1, now["gbps"] * noise.gauss(1e9, 3e7), "synthetic")],
            dimms=[DimmReading("near", now["celsius"], 1), DimmReading("far", 90, 0)] if now["celsius"] else [],
            cores=[CoreReading((0,), 1, 1.0, now["own"] + now["others"], now["ghz"] * 1e9, now["counted"])],
            throttled_cycles_per_second={} if now["cycles"] is None else {1: now["cycles"]},
            workload_cpus=now["own"],
            tokens=TokenRates(now["prompt"], 0, "synthetic"),
        )
        drops += watch.annotate(sample).drops
    return drops


def warming(point, **after_onset):
    return lambda second: {"celsius": point + min(0, second - ONSET) / 4} | (after_onset if second >= ONSET else {})


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("point", [66, 78])
def test_the_point_is_learnt_from_the_drop(point, seed):
    (drop,) = drops_in(warming(point, gbps=42), seed=seed)
    assert (drop.cause, drop.place, drop.dimm) == ("dimm-heat", "node 1", "near")
    assert drop.celsius == pytest.approx(point, abs=1) and drop.began_at == pytest.approx(ONSET, abs=3)
    assert drop.after_bytes_per_second / drop.before_bytes_per_second == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"others": 2, "own": 3}, "competing-process"),
        ({"others": 1}, "competing-process"),
        ({"ghz": 2.1}, "cpu-throttle"),
        ({"counted": True}, "cpu-throttle"),
        ({"ghz": 2.95}, "dimm-heat"),
        ({"cycles": 2e8}, "memory-controller"),
    ],
)
def test_causes_are_told_apart_though_the_dimms_warm(change, cause):
    assert [drop.cause for drop in drops_in(warming(78, gbps=42, **change))] == [cause]


def test_a_dimm_that_did_not_warm_is_not_blamed():
    assert [drop.cause for drop in drops_in(lambda s: {"celsius": 50, "gbps": 60 if s < ONSET else 42})] == ["unknown"]


@pytest.mark.parametrize(
    "story",
    [
        warming(85),
        warming(78, gbps=30, own=2),
        warming(78, gbps=10, prompt=300),
        lambda second: warming(78)(second) | {"gbps": 30 if ONSET <= second < ONSET + 8 else 60},
        lambda second: warming(78)(second) | {"gbps": 60 - second / 20},
    ],
    ids=["hot but steady", "less work", "a prompt", "a brief dip", "a growing context"],
)
@pytest.mark.parametrize("seed", range(3))
def test_what_is_no_throttle(story, seed):
    assert drops_in(story, 400, seed) == []


@pytest.mark.parametrize(
    ("rests", "later_gbps", "causes"),
    [(True, 60, ["unknown", "recovers-after-rest"]), (True, 42, ["unknown"]), (False, 60, ["unknown"])],
)
def test_without_a_sensor_recovery_after_a_rest_is_the_sign(rests, later_gbps, causes):
    def story(second):
        if 150 <= second < 200 and rests:
            return {"gbps": 0, "own": 0}
        return {"gbps": 60 if second < ONSET else 42 if second < 200 else later_gbps}

    assert [drop.cause for drop in drops_in(story, 260)] == causes


def test_a_throttle_after_a_competitor_is_still_found():
    def story(second):
        return {
            "celsius": 40 + second / 8,
            "others": second >= 50,
            "gbps": 60 if second < 50 else 50 if second < 150 else 30,
        }

    assert [drop.cause for drop in drops_in(story)] == ["competing-process", "dimm-heat"]
