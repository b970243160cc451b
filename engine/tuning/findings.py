"""What a tuning run finds beside its verdict, and what later checks add, as plain data. A gain of 0.1 is 10% faster."""

from typing import Literal

import msgspec

from rigtune.engine.measuring.speeds import Workload

BackendName = Literal["embedded", "llama.cpp"]


class Rank(msgspec.Struct, kw_only=True):
    """One build at its best settings, measured in the confirmation's rounds."""

    build: str  # such as "llama.cpp 9222 (9a532ae)" or "Rigtune 0.1.0"
    backend: BackendName
    program: str | None = None
    changes: str  # of its settings, against the baseline's
    prompt_tps: float
    decode_tps: float
    gain: float  # over the baseline
    gain_interval: tuple[float, float]
    behind: float = 0.0  # its gain over the first of the ranking, so 0 or less
    behind_interval: tuple[float, float] = (0.0, 0.0)

    @property
    def is_surely_behind(self) -> bool:
        return self.behind_interval[1] < 0


class DepthPoint(msgspec.Struct, kw_only=True):
    """Speeds measured with so many tokens already in the context."""

    side: Literal["baseline", "best"]  # only "best", where the baseline stays
    depth: int
    prompt_tps: float
    decode_tps: float


class TradePoint(msgspec.Struct, kw_only=True):
    """Settings that nothing else tried beats in both phases. Their speeds are estimated from the search's trials."""

    changes: str  # against the baseline
    prompt_tps: float
    decode_tps: float
    # They answer soonest from so many tokens read for each one written, up to the next point's figure.
    from_read_per_written: float


class Recheck(msgspec.Struct, kw_only=True):
    """A profile's settings, measured again on today's build, against the profile's record."""

    verdict: Literal["slower", "faster", "no-difference"]
    build: str
    recorded_build: str
    prompt_tps: float
    decode_tps: float
    recorded_prompt_tps: float
    recorded_decode_tps: float
    gain: float  # on the profile's goal
    gain_interval: tuple[float, float]  # 95%, of runs that are not paired
    loads: int
    marks: list[str] = []  # what may have distorted it

    def headline(self) -> str:
        words = {"slower": "is slower than", "faster": "is faster than", "no-difference": "shows no difference from"}
        low, high = self.gain_interval
        record = "the record" if self.build == self.recorded_build else f"the record of {self.recorded_build}"
        return (
            f"{self.build} {words[self.verdict]} {record}: {self.gain:+.1%} "
            f"(95% interval {low:+.1%} to {high:+.1%}, {self.loads} fresh loads)."
        )


class BuildPoint(msgspec.Struct, kw_only=True):
    build: str
    measured_at: str
    source: Literal["tune", "recheck"]
    run: int | None = None  # of the history, where a run measured it
    prompt_tps: float
    decode_tps: float


class BuildSeries(msgspec.Struct, kw_only=True):
    """The speeds that can be compared, being of one model, machine and workload. Oldest first."""

    model: str
    synthetic: bool
    machine: str
    workload: Workload
    points: list[BuildPoint]


def ranking_rows(ranking: list[Rank]) -> list[list[str]]:
    rows = [["Build", "Prompt tokens/s", "Decode tokens/s", "Over the baseline (95%)", "Against the first (95%)"]]
    for place, rank in enumerate(ranking, 1):
        gain = _with_interval(rank.gain, rank.gain_interval) or "the baseline"
        behind = _with_interval(rank.behind, rank.behind_interval)
        if behind and not rank.is_surely_behind:
            behind += ": a tie"
        rows.append([f"{place}. {rank.build}", f"{rank.prompt_tps:.1f}", f"{rank.decode_tps:.1f}", gain, behind])
    return rows


def depth_rows(curve: list[DepthPoint]) -> list[list[str]]:
    rows = [["Depth", "Side", "Prompt tokens/s", "Decode tokens/s"]]
    for point in sorted(curve, key=lambda point: point.depth):
        rows.append([str(point.depth), point.side, f"{point.prompt_tps:.1f}", f"{point.decode_tps:.1f}"])
    return rows


def trade_rows(trade: list[TradePoint]) -> list[list[str]]:
    rows = [["Tokens read for each written", "Prompt tokens/s", "Decode tokens/s", "Fastest settings"]]
    for point in trade:
        start = f"from {point.from_read_per_written:,.1f}"
        rows.append([start, f"{point.prompt_tps:.1f}", f"{point.decode_tps:.1f}", point.changes])
    return rows


def _with_interval(gain: float, interval: tuple[float, float]) -> str:
    """Nothing, for a build against itself."""
    low, high = interval
    return f"{gain:+.1%} ({low:+.1%} to {high:+.1%})" if low or high else ""
