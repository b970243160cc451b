"""Finds lasting drops of bandwidth under steady load, and tells their causes apart."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from statistics import mean, median

import msgspec

from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.readings import Cause, DimmReading, Drop, MachineSample, Traffic

BASELINE_SAMPLES = 10
_LASTING_SAMPLES = 15
_REST_SAMPLES = 10
_TOLERATED_SAMPLES = 3
_DROPPED = 0.88  # of the baseline
_LEVEL = 0.95  # of the baseline
_LEAST_BYTES_PER_SECOND = 1e9
_BUSY_CPUS = 0.5
_WARMED_CELSIUS = 2
_HOTTER_CELSIUS = 5
_THROTTLED_CYCLES_PER_SECOND = 1e6


@dataclass(frozen=True)
class _Moment:
    time: float
    rate: float
    own_cpus: float
    other_cpus: float
    hz: float | None
    cpu_throttled: bool
    throttled_cycles: float | None
    dimm: DimmReading | None
    hotter_rate: float | None  # of the socket with the machine's hottest DIMM, if that is clearly another
    reading_prompt: bool  # which keeps the cores as busy as decoding, on far less bandwidth


class DropWatch:
    def __init__(self, topology: Topology, memory_samples: int = 90) -> None:
        """A short memory overlooks the slow decline that a growing context causes."""
        self._topology = topology
        self._memory_samples = memory_samples
        self._places: dict[str, _Place] = {}

    def annotate(self, sample: MachineSample) -> MachineSample:
        moments = {traffic.place: self._moment(sample, traffic) for traffic in sample.bandwidth}
        for name in moments:  # in the sample's order, which is then the order of the drops
            if name not in self._places:
                self._places[name] = _Place(name, self._memory_samples)
        drops = [drop for name, place in self._places.items() if (drop := place.add(moments.get(name)))]
        return msgspec.structs.replace(sample, drops=drops)

    def _moment(self, sample: MachineSample, traffic: Traffic) -> _Moment:
        socket = self._socket_of(traffic)
        working = [core for core in sample.cores if (core.load or 0) > _BUSY_CPUS]
        all_cpus = sum(core.busy_cpus for core in sample.cores)
        own_cpus = all_cpus if sample.workload_cpus is None else sample.workload_cpus
        return _Moment(
            time=sample.time,
            rate=traffic.bytes_per_second,
            own_cpus=own_cpus,
            other_cpus=max(0.0, all_cpus - own_cpus),
            hz=_typical(core.hz for core in working),
            cpu_throttled=any(core.throttled for core in working),
            throttled_cycles=None if socket is None else sample.throttled_cycles_per_second.get(socket),
            dimm=sample.hottest_dimm(socket),
            hotter_rate=self._hotter_rate(sample, socket),
            reading_prompt=bool(sample.tokens and sample.tokens.prompt_tps),
        )

    def _socket_of(self, traffic: Traffic) -> int | None:
        return traffic.id if traffic.scope == "socket" else self._topology.socket_of(traffic.id)

    def _hotter_rate(self, sample: MachineSample, socket: int | None) -> float | None:
        own = sample.hottest_dimm(socket)
        hottest = sample.hottest_dimm()
        if not own or not hottest or (hottest.celsius or 0) - (own.celsius or 0) < _HOTTER_CELSIUS:
            return None
        return sum(part.bytes_per_second for part in sample.bandwidth if self._socket_of(part) == hottest.socket)


class _Place:
    """Follows one node or socket through stretches of steady load."""

    def __init__(self, name: str, memory_samples: int) -> None:
        self._name = name
        self._stretch: deque[_Moment] = deque(maxlen=memory_samples)
        self._unsteady = 0  # samples
        self._idle = 0  # samples
        self._throttled = False
        self._unexplained: Drop | None = None

    def add(self, moment: _Moment | None) -> Drop | None:
        if moment is None or moment.own_cpus < _BUSY_CPUS or moment.rate < _LEAST_BYTES_PER_SECOND:
            self._idle += 1
            return self._skip()
        if moment.reading_prompt or not self._is_steady(moment):
            return self._skip()
        self._unsteady = 0
        if not self._stretch:
            self._started_at = moment.time
            self._coolest_celsius = float("inf")
        self._stretch.append(moment)
        if moment.dimm and moment.dimm.celsius:
            self._coolest_celsius = min(self._coolest_celsius, moment.dimm.celsius)
        if len(self._stretch) == BASELINE_SAMPLES:
            return self._recovery()
        return None if self._throttled or len(self._stretch) < BASELINE_SAMPLES + _LASTING_SAMPLES else self._drop()

    def _skip(self) -> Drop | None:
        self._unsteady += 1
        if self._unsteady > _TOLERATED_SAMPLES:
            self._stretch.clear()
            self._throttled = False
        return None

    def _is_steady(self, moment: _Moment) -> bool:
        """Time that the load loses to another process does not end a stretch: that is a cause to report."""
        if len(self._stretch) < BASELINE_SAMPLES:
            return True
        own_cpus = median(self._stretch[index].own_cpus for index in range(BASELINE_SAMPLES))
        return moment.own_cpus + moment.other_cpus >= 0.85 * own_cpus and moment.own_cpus <= 1.15 * own_cpus + 0.3

    def _recovery(self) -> Drop | None:
        drop = self._unexplained
        rested = self._idle >= _REST_SAMPLES
        self._idle = 0
        if drop and median(moment.rate for moment in self._stretch) >= _LEVEL * drop.before_bytes_per_second:
            self._unexplained = None
            return msgspec.structs.replace(drop, cause="recovers-after-rest") if rested else None
        return None

    def _drop(self) -> Drop | None:
        moments = list(self._stretch)
        baseline = median(moment.rate for moment in moments[:BASELINE_SAMPLES])
        recent = sorted(moment.rate for moment in moments[-_LASTING_SAMPLES:])
        if median(recent) > _DROPPED * baseline or recent[-2] > _LEVEL * baseline:
            return None
        # The running surplus over the old level peaks where the fall began, whatever noise lies around it.
        surplus = list(accumulate(moment.rate - _LEVEL * baseline for moment in moments))
        onset = min(max(surplus.index(max(surplus)) + 1, BASELINE_SAMPLES), len(moments) - 1)
        before = moments[onset - BASELINE_SAMPLES : onset]
        after = moments[onset:]
        dimm = moments[onset].dimm or before[-1].dimm
        cause = self._cause(before, after, median(recent) / baseline, dimm)
        began_at = moments[onset].time
        heat = (dimm.label, dimm.celsius) if dimm else (None, None)
        drop = Drop(self._name, cause, began_at, began_at - self._started_at, baseline, median(recent), *heat)
        self._throttled = drop.is_memory_throttle
        self._idle = 0
        if not self._throttled:  # go on from the new level, where a throttle may still come
            self._stretch.clear()
            self._unexplained = drop if cause == "unknown" and not dimm else None
        return drop

    def _cause(self, before: list[_Moment], after: list[_Moment], kept: float, dimm: DimmReading | None) -> Cause:
        cycles_before = _typical(moment.throttled_cycles for moment in before) or 0
        cycles = _typical(moment.throttled_cycles for moment in after) or 0
        if cycles > 2 * cycles_before + _THROTTLED_CYCLES_PER_SECOND:
            return "memory-controller"
        taken_cpus = mean(moment.other_cpus for moment in after) - mean(moment.other_cpus for moment in before)
        if taken_cpus >= min(_BUSY_CPUS, 0.1 * after[0].own_cpus):
            return "competing-process"
        hz_before = _typical(moment.hz for moment in before)
        hz = _typical(moment.hz for moment in after)
        slowed = hz and hz_before and 1 - hz / hz_before >= (1 - kept) / 2
        throttles_more = mean(moment.cpu_throttled for moment in after) > mean(m.cpu_throttled for m in before)
        if slowed or throttles_more:
            return "cpu-throttle"
        hotter_before = _typical(moment.hotter_rate for moment in before)
        hotter = _typical(moment.hotter_rate for moment in after)
        if hotter and hotter_before and hotter <= _DROPPED * hotter_before:  # threads meet at barriers, so all slow
            return "hotter-socket"
        if dimm and dimm.celsius and dimm.celsius - self._coolest_celsius >= _WARMED_CELSIUS:
            return "dimm-heat"
        return "unknown"


def _typical(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
