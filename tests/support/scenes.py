"""A synthetic two-socket machine whose DIMMs warm up and throttle, for drawing."""

import math

from rigtune.engine.base.events import ExpertRates
from rigtune.engine.telemetry.monitor.interpretation import Limits
from rigtune.engine.telemetry.readings import (
    CoreReading,
    DimmReading,
    Drop,
    GpuReading,
    MachineSample,
    ProcessReading,
    TokenRates,
    Traffic,
)

LIMITS = Limits({0: 0, 1: 1}, {"socket 0": 60e9, "socket 1": 60e9}, 120e9, 78)
ONSET = 70


def sample_at(second, start=0.0):
    ripple, speed = 1 + 0.02 * math.sin(second), 1 if second < ONSET else 0.65
    heat = min(second, ONSET) / ONSET
    return MachineSample(
        time=start + second,
        bandwidth=[Traffic("socket", n, rate * ripple, "synthetic") for n, rate in enumerate((52e9, 48e9 * speed))],
        links=[Traffic("socket", n, 3e9 * ripple, "synthetic") for n in range(2)],
        dimms=[
            DimmReading(f"P{n + 1}-DIMM{letter}1", 45 + heat * (12 + 15 * n + 2 * index), n, source="synthetic")
            for n in range(2)
            for index, letter in enumerate("ABCD")
        ],
        gpus=[
            GpuReading(
                n,
                "",
                "Made-up GPU",
                2**34,
                2**35,
                0.4 * ripple / (n + 1),
                180,
                61,
                [],
                3,
                3,
                16,
                16,
                source="synthetic",
            )
            for n in range(2)
        ],
        experts=ExpertRates(
            0.6 * ripple, {n: 0.4 + n % 5 / 10 for n in range(48)}, 2.5, 2e8, "synthetic: a made-up cache"
        ),
        cache_hit_rate=0.12 * ripple,
        cores=[CoreReading((n,), n // 14, 1 - n % 5 / 5, 1, 2.9e9 * ripple) for n in range(28)],
        process=ProcessReading(4242, "llama-server", 27.5, 0, {0: 2**30}, {0: 2**36, 1: 2**36}, ["interleave:0-1"]),
        tokens=TokenRates(0, 11 * speed * ripple, "synthetic"),
        drops=[Drop("socket 1", "dimm-heat", start + ONSET, ONSET, 48e9, 31e9, "P2-DIMMD1", 78)]
        * (second == ONSET + 15),
    )
