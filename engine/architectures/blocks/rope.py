"""Rotary position embedding: the frequencies that a file's metadata describes."""

import math

from rigtune.engine.architectures.builder import Builder, unsupported
from rigtune.engine.plan.operands import Rope

# The ends of YaRN's ramp. llama.cpp uses these whatever a file's yarn_beta_fast and yarn_beta_slow say.
_YARN_FAST_TURNS = 32.0
_YARN_SLOW_TURNS = 1.0


def scaling_factor(b: Builder) -> float:
    if b.option("rope.scaling.type", str, "linear") == "none":
        return 1.0
    return b.number("rope.scaling.factor", b.number("rope.scale_linear", 1.0))


def read_rope(b: Builder, head_columns: int, split_halves: bool, interleaved_sections: bool = False) -> Rope:
    columns, base = _shape(b, head_columns, "")
    scaling = b.option("rope.scaling.type", str, "linear")
    if scaling not in ("none", "linear", "yarn"):
        raise unsupported(f"{scaling!r} RoPE scaling")
    factor = scaling_factor(b)
    magnitude = b.number("rope.scaling.attn_factor", 1.0)
    slowed = [1.0] * (columns // 2)
    if scaling == "yarn":
        slowed = _yarn_ramp(b, columns, base)
        magnitude *= 1 + 0.1 * math.log(max(factor, 1))
    radians = tuple(
        base ** (-2 * pair / columns) * (1 - share + share / factor) * _turns_with_text(b, pair, interleaved_sections)
        for pair, share in enumerate(slowed)
    )
    return Rope(radians, split_halves, magnitude, b.optional("rope_freqs.weight", columns // 2))


def read_window_rope(b: Builder, head_columns: int) -> Rope:
    """Gemma's sliding layers have frequencies of their own, never scaled."""
    columns, base = _shape(b, head_columns, "_swa")
    return Rope(tuple(base ** (-2 * pair / columns) for pair in range(columns // 2)), split_halves=True)


def _shape(b: Builder, head_columns: int, suffix: str) -> tuple[int, float]:
    columns = b.count(f"rope.dimension_count{suffix}", head_columns)
    base = b.number(f"rope.freq_base{suffix}", 10_000.0)
    if columns % 2 or columns > head_columns:
        raise b.inconsistent(f"RoPE cannot rotate {columns} of a head's {head_columns} columns")
    if base <= 1:
        raise b.inconsistent(f"the RoPE base is {base}")
    return columns, base


def _turns_with_text(b: Builder, pair: int, interleaved: bool) -> bool:
    """Sections share the pairs among time, height, width and a fourth axis, on which text stands still."""
    if sum(sections := b.array("rope.dimension_sections")) <= 0:
        return True
    place = pair % sum(sections)
    return place < (3 * b.array("rope.dimension_sections", 3)[place % 3] if interleaved else sum(sections[:3]))


def _yarn_ramp(b: Builder, columns: int, base: float) -> list[float]:
    """Return how far each pair is slowed: not at all if it turned often in the original context, fully if hardly."""
    context = b.count("rope.scaling.original_context_length", b.count("context_length"))

    def pair_that_turns(times: float) -> float:
        return columns / 2 * math.log(context / (times * math.tau), base)

    first = max(0, pair_that_turns(_YARN_FAST_TURNS))
    last = min(columns - 1, pair_that_turns(_YARN_SLOW_TURNS))
    if b.option("rope.scaling.yarn_truncate", bool, True):
        first = math.floor(first)
        last = math.ceil(last)
    return [min(1.0, max(0.0, (pair - first) / max(last - first, 1e-3))) for pair in range(columns // 2)]
