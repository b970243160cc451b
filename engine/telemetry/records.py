"""What is remembered of this machine: its bandwidth, its soaks and its throttle point. No record is ever replaced."""

import hashlib
import statistics
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.base.files import data_directory, json_bytes, write_text
from rigtune.engine.machine import sysfs
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.readings import Bandwidth, Drop

_EDGE_SHARE = 0.1  # of a soak, which stands for its start or its end
_NOISE_SHARE = 0.1  # by which two measurements of bandwidth may differ by chance


class Record(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1


class Ceiling(Record):
    bandwidth: Bandwidth


class ThrottlePoint(Record):
    drop: Drop
    in_soak: bool


class SoakPoint(msgspec.Struct, array_like=True):
    seconds: float
    node_bytes_per_second: dict[int, float]
    hottest_celsius: float | None


class Soak(Record):
    started_at: str
    nodes: tuple[int, ...]
    threads: int
    trace: list[SoakPoint]
    drops: list[Drop]
    interrupted: bool = False

    def figures(self, seconds: float) -> tuple[float, float, float | None]:
        """Bandwidth at the start and at the end of the first `seconds`, and the highest temperature in them."""
        points = [point for point in self.trace if point.seconds <= seconds] or self.trace[:1]
        rates = [sum(point.node_bytes_per_second.values()) for point in points]
        edge = max(1, round(_EDGE_SHARE * len(rates)))
        hottest = max(filter(None, (point.hottest_celsius for point in points)), default=None)
        return statistics.median(rates[:edge]), statistics.median(rates[-edge:]), hottest

    def describe(self, previous: "Soak | None") -> list[str]:
        seconds = self.trace[-1].seconds
        first, last, hottest = self.figures(seconds)
        heat = f"The hottest DIMM reached {hottest:.0f} °C." if hottest else "DIMM temperatures were unavailable."
        lines = [
            f"In {seconds:.0f} s, measured reads went from {first / 1e9:.1f} to {last / 1e9:.1f} GB/s. {heat}",
            *([drop.describe() for drop in self.drops] or ["No lasting drop was seen."]),
        ]
        if previous is None:
            return [*lines, "There is no earlier soak of these nodes and threads to compare with."]
        shared_seconds = min(seconds, previous.trace[-1].seconds)  # a longer soak would only look hotter
        _, now, celsius = self.figures(shared_seconds + 0.5)
        _, then, celsius_then = previous.figures(shared_seconds + 0.5)
        heat = f", and the hottest DIMM {celsius:.0f} against {celsius_then:.0f} °C" if celsius and celsius_then else ""
        throttled = "throttled" if any(drop.is_memory_throttle for drop in previous.drops) else "showed no throttle"
        return [
            *lines,
            f"Against the soak of {previous.started_at[:10]}, which {throttled}: after {shared_seconds:.0f} s, "
            f"{now / 1e9:.1f} against {then / 1e9:.1f} GB/s ({now / then - 1:+.0%}){heat}.",
        ]


R = TypeVar("R", bound=Record)


def _trust(bandwidth: Bandwidth) -> float:
    """Within the noise, an idle machine's figure outranks a busy one's."""
    return bandwidth.ceiling_bytes_per_second * (1 if bandwidth.is_disturbed else 1 + _NOISE_SHARE)


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _folders(topology: Topology) -> list[Path]:
    """The machine's folder, and then its earlier ones, from before its slots' sockets or channels could be read."""
    # The machine's id tells apart the nodes of a cluster that share a home folder.
    machine_id = sysfs.text(Path("/etc/machine-id"))
    folders = []
    for unknown in ((), ("channel",), ("socket",), ("socket", "channel")):
        dimms = [msgspec.structs.replace(dimm, **dict.fromkeys(unknown)) for dimm in topology.dimms]
        identity = msgspec.json.encode((machine_id, topology.kernels_cpu_name, topology.cores, dimms))
        folders.append(data_directory() / "machines" / hashlib.sha256(identity).hexdigest()[:16])
    return list(dict.fromkeys(folders))


class Records:
    def __init__(self, topology: Topology, report: Report) -> None:
        self._folders = _folders(topology)
        self.folder = self._folders[0]
        self._report = report

    def add(self, record: Record) -> None:
        name = f"{type(record).__name__.lower()}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}.json"
        try:
            write_text(self.folder / name, json_bytes(record).decode())
        except RigtuneError as error:  # the measurement itself is still worth showing
            self._report(Notice(str(error)))

    def newest_first(self, kind: type[R]) -> Iterator[R]:
        paths = [path for folder in self._folders for path in folder.glob(f"{kind.__name__.lower()}-*.json")]
        for path in sorted(paths, key=lambda path: path.name, reverse=True):
            try:
                yield msgspec.json.decode(path.read_bytes(), type=kind)
            except (OSError, msgspec.DecodeError) as error:
                self._report(Notice(f"Skipping {path}, which is damaged or from a later Rigtune: {error}."))

    def names(self) -> set[str]:
        """They change with each new record, and cost far less to read than the records."""
        return {path.name for path in self.folder.glob("*.json")}

    def bandwidth(self) -> Bandwidth | None:
        """The newest from an idle machine. Other work only lowers a figure, so a later one counts if it is higher."""
        candidates = []
        for ceiling in self.newest_first(Ceiling):
            candidates.append(ceiling.bandwidth)
            if not ceiling.bandwidth.is_disturbed:
                break
        return max(candidates, key=_trust, default=None)

    def throttle(self) -> Drop | None:
        """A soak's load is known to be steady, so its finding outranks one made while watching."""
        point = max(self.newest_first(ThrottlePoint), key=lambda point: point.in_soak, default=None)
        return point.drop if point else None

    def remember(self, drops: list[Drop], in_soak: bool) -> None:
        for drop in drops:
            if drop.is_memory_throttle:
                self.add(ThrottlePoint(drop, in_soak))
