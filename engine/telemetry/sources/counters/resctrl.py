"""Memory traffic from resctrl, which charges it to the cores that ask, wherever the memory lies."""

import time
from pathlib import Path

from rigtune.engine.machine import sysfs
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.readings import Traffic
from rigtune.engine.telemetry.sources.problem import SourceError

_SOURCE = "measured: resctrl, by the cores that ask"


class Resctrl:
    def __init__(self, root: Path, topology: Topology) -> None:
        self._top = root / "sys/fs/resctrl"
        self._places: dict[int, tuple[str, int]] = {}  # by the kernel's id of an L3 cache, which is no node id
        for l3 in range(len(topology.l3_domains)):
            cores = [core for core in topology.cores if core.l3 == l3]
            node = cores[0].node if len({core.node for core in cores}) == 1 else None
            for index in root.glob(f"sys/devices/system/cpu/cpu{cores[0].cpus[0]}/cache/index*"):
                if sysfs.number(index / "level") == 3 and (cache_id := sysfs.number(index / "id")) is not None:
                    socket = topology.packages.index(cores[0].package)
                    self._places[cache_id] = ("socket", socket) if node is None else ("node", node)
        self._read_at = time.monotonic()
        self._before = self._counts()

    def read(self) -> list[Traffic]:
        before = self._before
        before_at = self._read_at
        self._read_at = time.monotonic()
        self._before = self._counts()
        if not self._before:
            raise SourceError("resctrl is not mounted.", "Try sudo mount -t resctrl resctrl /sys/fs/resctrl.")
        moved: dict[tuple[str, int], list[int]] = {}
        for key, count in self._before.items():
            earlier = before.get(key)
            moved.setdefault(key[0], []).append(-1 if count is None or earlier is None else count - earlier)
        return [
            Traffic(scope, number, sum(parts) / (self._read_at - before_at), _SOURCE)
            for (scope, number), parts in sorted(moved.items())
            if min(parts) >= 0  # a count that was unavailable or reset leaves a gap
        ]

    def _counts(self) -> dict[tuple[tuple[str, int], Path], int | None]:
        counts = {}
        # Each control group counts apart from the top one.
        for data in (self._top / "mon_data", *self._top.glob("*/mon_data")):
            for cache_id, cache in sysfs.numbered(data, "mon_L3_").items():
                by_node = {("node", node): part for node, part in sysfs.numbered(cache, "mon_sub_L3_").items()}
                whole = {self._places[cache_id]: cache} if cache_id in self._places else {}
                for place, folder in (by_node or whole).items():
                    if (file := folder / "mbm_total_bytes").exists():
                        counts[place, folder] = sysfs.number(file)
        return counts
