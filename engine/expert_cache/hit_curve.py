"""What `experts` finds, as plain data."""

import msgspec

from rigtune.engine.base.units import format_bytes


class Point(msgspec.Struct):
    """A cache of one size, replayed from cold."""

    fraction: float
    hit_rate: float
    uploads_per_token: float
    lru: float
    lru_uploads_per_token: float
    optimal: float
    size_bytes: int | None = None
    estimated_decode_tps: float | None = None


class Study(msgspec.Struct, kw_only=True):
    source: str
    tokens: int
    curve: list[Point]
    layers: list[int]
    use: list[list[float]]  # by layer and expert: the share of tokens that chose it
    synthetic: bool = False
    host_bytes_per_second: float | None = None
    pcie_bytes_per_second: float | None = None
    pcie_source: str = ""
    estimated_uncached_tps: float | None = None
    estimated_break_even: float | None = None  # the hit rate at which llama.cpp's cache starts to pay

    def rows(self) -> list[list[str]]:
        def speed(tps: float | None) -> str:
            uncached = self.estimated_uncached_tps
            return f"{tps:.1f} ({tps / uncached - 1:+.0%})" if tps and uncached else "unavailable"

        titles = ["Experts", "Size", "Hit rate", "LRU", "Optimum", "Uploads a token", "LRU's", "Estimated tokens/s"]
        return [titles] + [
            [
                f"{100 * point.fraction:g}%",
                format_bytes(point.size_bytes) if point.size_bytes else "unavailable",
                *(f"{rate:.1%}" for rate in (point.hit_rate, point.lru, point.optimal)),
                *(f"{count:.1f}" for count in (point.uploads_per_token, point.lru_uploads_per_token)),
                speed(point.estimated_decode_tps),
            ]
            for point in self.curve
        ]

    def remarks(self) -> list[str]:
        lines = [f"Replayed from cold over {self.tokens:,} tokens of {self.source}."]
        if self.synthetic:
            lines.append("The routing is synthetic, and says nothing of what size a real model needs.")
        if self.estimated_uncached_tps and self.host_bytes_per_second:
            lines.append(
                f"Speeds are estimated from the measured {self.host_bytes_per_second / 1e9:.1f} GB/s of host memory, "
                f"which would give {self.estimated_uncached_tps:.1f} tokens/s with no cache."
            )
        else:
            lines.append("Speeds are unavailable: they need the model and this machine's bandwidth.")
        if self.estimated_break_even is not None and self.pcie_bytes_per_second:
            lines.append(
                f"llama.cpp's cache, whose misses wait for PCIe ({self.pcie_bytes_per_second / 1e9:.1f} GB/s, "
                f"{self.pcie_source}), breaks even at an estimated {self.estimated_break_even:.0%} of hits."
            )
        else:
            lines.append("llama.cpp's break-even rate is unavailable: it needs a GPU to measure, or --pcie.")
        return lines
