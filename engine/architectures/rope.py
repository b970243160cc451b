"""Rotary position embedding: the frequencies that a file's metadata describes."""

import math

from rigtune.engine.architectures.builder import Builder, unsupported
from rigtune.engine.plan import Rope


def read_rope(b: Builder, head_columns: int, split_halves: bool) -> Rope:
    columns = b.count("rope.dimension_count", head_columns)
    if columns % 2 or columns > head_columns:
        raise b.inconsistent(f"RoPE cannot rotate {columns} of a head's {head_columns} columns")
    scaling = b.model.get(b.key("rope.scaling.type"), str, "linear")
    if scaling not in ("none", "linear", "yarn"):
        raise unsupported(f"{scaling!r} RoPE scaling")
    base = b.number("rope.freq_base", 10_000.0)
    if base <= 1:
        raise b.inconsistent(f"the RoPE base is {base}")
    factor = 1.0 if scaling == "none" else b.number("rope.scaling.factor", b.number("rope.scale_linear", 1.0))
    magnitude = b.number("rope.scaling.attn_factor", 1.0)
    slowed = [1.0] * (columns // 2)
    if scaling == "yarn":
        slowed = _yarn_ramp(b, columns, base)
        magnitude *= 1 + 0.1 * math.log(max(factor, 1))
    radians = tuple(base ** (-2 * pair / columns) * (1 - share + share / factor) for pair, share in enumerate(slowed))
    return Rope(radians, split_halves, magnitude, b.optional("rope_freqs.weight", columns // 2))


def _yarn_ramp(b: Builder, columns: int, base: float) -> list[float]:
    """Return how far each pair is slowed: not at all if it turned often in the original context, fully if hardly."""
    context = b.count("rope.scaling.original_context_length", b.count("context_length"))

    def pair_that_turns(times: float) -> float:
        return columns / 2 * math.log(context / (times * math.tau), base)

    first = max(0, math.floor(pair_that_turns(b.number("rope.scaling.yarn_beta_fast", 32.0))))
    last = min(columns - 1, math.ceil(pair_that_turns(b.number("rope.scaling.yarn_beta_slow", 1.0))))
    return [min(1.0, max(0.0, (pair - first) / max(last - first, 1e-3))) for pair in range(columns // 2)]
