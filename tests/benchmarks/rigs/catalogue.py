"""The rigs. Most are shaped after what owners have reported; the held-out ones are drawn at random."""

import math
import random
from dataclasses import replace

from benchmarks.rigs.embedded import EmbeddedRig, Policy
from benchmarks.rigs.server import ServerRig
from support.simulation import Conditions

_QUIET = Conditions(noise=0.015, load_noise=0.005, load_seconds=20)
_USUAL = Conditions(noise=0.03, load_noise=0.01, load_seconds=60)
_HUGE_MODEL = Conditions(noise=0.02, load_noise=0.01, load_seconds=150)
_SOCKET = Policy(decode=0.65, saturation=0.8)

# The search was developed on these.
KNOWN = [
    EmbeddedRig(
        "96 cores that peak near 60",
        96,
        {"first-touch": Policy(huge_pages=1.12, saturation=0.5, contention=0.5)},
        sockets=1,
        smt_gain=-0.1,
        conditions=_USUAL,
    ),
    EmbeddedRig(
        "SMT adds 30% to prompts",
        32,
        {
            "mirror": Policy(1.45, saturation=0.9),
            "interleave": Policy(1.27),
            "row-split": Policy(1.35),
            "alone": _SOCKET,
        },
        smt_gain=0.3,
        prompt_tps=120,
        conditions=_USUAL,
    ),
    EmbeddedRig(
        "one socket beats two",
        32,
        {"alone": Policy(40 / 24, huge_pages=0.6), "row-split": Policy(1.1, huge_pages=1.05)},
        decode_tps=8,
        conditions=_USUAL,
    ),
    EmbeddedRig(
        "huge pages gain 12% or lose 40%",
        56,
        {
            "first-touch": Policy(huge_pages=1.12),
            "row-split": Policy(1.55, huge_pages=0.6, saturation=0.6, contention=0.4),
            "mirror": Policy(1.2, huge_pages=1.12),
            "alone": _SOCKET,
        },
        conditions=_HUGE_MODEL,
    ),
    EmbeddedRig(
        "mirrors and large batches run out of memory",
        64,
        {"mirror": Policy(fits=False), "row-split": Policy(1.5, contention=0.6), "alone": Policy(fits=False)},
        batch_per_thread=5,
        largest_batch=1024,
        prompt_tps=100,
        conditions=_HUGE_MODEL,
    ),
    EmbeddedRig(
        "eight nodes, and DIMMs that throttle",
        128,
        {
            "mirror node": Policy(fits=False),
            "mirror socket": Policy(1.5, saturation=0.4, contention=0.6),
            "row-split": Policy(1.7, 0.95, saturation=0.4, contention=1.2),
            "interleave": Policy(1.2),
            "alone": _SOCKET,
        },
        nodes_per_socket=4,
        conditions=replace(_USUAL, heat=-0.15),
    ),
    EmbeddedRig(
        "efficiency cores hold up barriers",
        20,
        {"first-touch": Policy(saturation=0.3)},
        sockets=1,
        efficiency_cores=12,
        conditions=_QUIET,
    ),
    EmbeddedRig(
        "a quota of 24 CPUs among bursts",
        64,
        {"first-touch": Policy(saturation=0.2, contention=2)},
        sockets=1,
        cpu_quota=24,
        conditions=replace(_QUIET, burst_chance=0.08),
    ),
    EmbeddedRig(
        "an expert cache costs prompts",
        48,
        {"row-split": Policy(1.3), "mirror": Policy(1.4, huge_pages=1.05), "alone": _SOCKET},
        expert_caches={"10%": (0.86, 0.95), "4GiB": (0.7, 1.1), "8GiB": (0.6, 1.45), "16GiB": None},
        conditions=_USUAL,
    ),
    ServerRig(
        "direct I/O skips first touch",
        64,
        {"distribute": Policy(1.6, saturation=0.6), "interleave": Policy(1.35), "alone": Policy(0.9)},
        {("distribute", "dio"): 0.5, ("distribute", "none"): 0.5, ("interleave", "none"): 1.3},
        flash_gains=(1.1, 0.97),
        best_micro_batch=1024,
        conditions=_HUGE_MODEL,
    ),
    ServerRig(
        "VRAM is less than estimated",
        48,
        {"distribute": Policy(1.3), "interleave": Policy(1.2), "alone": Policy(0.8)},
        gpu_room=14,
        room_error=1.2,
        flash_gains=(1.05, 1.04),
        conditions=_HUGE_MODEL,
    ),
    ServerRig(
        "a server that takes minutes to settle",
        32,
        {"default": Policy(saturation=0.5, contention=0.7)},
        sockets=1,
        gpu_room=20,
        batch_room=2,
        cache_gains=(0.8, 1.5),
        conditions=replace(_USUAL, heat=0.12),
    ),
]


def drawn(number):
    """Every third is a server."""
    draw = random.Random(number)

    def factor(spread):
        return math.exp(draw.gauss(0, spread))

    def policy(decode):
        return Policy(
            decode=decode * factor(0.2),
            prompt=factor(0.06),
            huge_pages=huge_pages * factor(0.06),
            saturation=min(1, saturation * factor(0.2)),
            contention=0.4 * factor(0.7),
            fits=draw.random() > 0.12,
        )

    huge_pages = factor(0.1)
    saturation = draw.uniform(0.35, 0.9)
    common = {
        "name": f"drawn rig {number}",
        "cores": draw.choice([16, 32, 48, 64, 96, 128]),
        "sockets": draw.choice([1, 2, 2]),
        "smt_gain": draw.uniform(-0.2, 0.3),
        "prompt_tps": 200 * factor(0.6),
        "decode_tps": 15 * factor(0.4),
        "goal": draw.choice(["request", "request", "request", "decode", "prompt"]),
        "conditions": Conditions(
            noise=draw.uniform(0.01, 0.04),
            load_noise=draw.uniform(0, 0.015),
            heat=draw.uniform(-0.12, 0.06),
            burst_chance=draw.choice([0, 0, 0.04]),
            load_seconds=draw.choice([10, 60, 200]),
        ),
    }
    usual = replace(policy(1), fits=True)
    if number % 3:
        return EmbeddedRig(
            policies={"first-touch": usual, "alone": policy(0.8)}
            | {name: policy(1.3) for name in ("row-split", "mirror", "interleave")},
            nodes_per_socket=draw.choice([1, 1, 2]),
            batch_per_thread=2 * factor(0.7),
            cached_batch=draw.choice([256, 512, 1024, 2048]),
            largest_batch=draw.choice([1024, 4096]),
            **common,
        )
    policies = {"default": usual, "distribute": policy(1.3), "interleave": policy(1.2), "alone": policy(0.8)}
    return ServerRig(
        policies=policies,
        load_modes={(name, mode): factor(0.08) for name in policies for mode in ("none", "dio")},
        gpu_room=draw.choice([0, 12, 24]),
        room_error=draw.uniform(-1, 1.8),
        cache_gains=draw.choice([None, (0.8, 1.3 * factor(0.2))]),
        flash_gains=(factor(0.08), factor(0.05)),
        best_micro_batch=draw.choice([256, 512, 2048]),
        **common,
    )


KNOWN += map(drawn, range(1, 13))
# No constant of the search was chosen by a result on these.
HELD_OUT = list(map(drawn, range(1001, 1025)))
