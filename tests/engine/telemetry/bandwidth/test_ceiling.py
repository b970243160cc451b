from types import SimpleNamespace

import pytest

from rigtune.engine.base.events import Notice
from rigtune.engine.telemetry.bandwidth import measurement
from rigtune.engine.telemetry.monitor.interpretation import headline, limits_of
from rigtune.engine.telemetry.readings import Bandwidth, Cell, CurvePoint, MachineSample, Traffic
from rigtune.engine.telemetry.records import Ceiling, Records
from rigtune.engine.telemetry.sources import cpus
from support.machines import made_up_machine, write_tree

MACHINE = made_up_machine()


def measured(gbps, other_cpus):
    return Bandwidth([], gbps * 1e9, 8, other_cpus=other_cpus)


def test_other_work_is_all_busy_time_less_our_own(tmp_path, monkeypatch):
    def advance(seconds, own_seconds, stat):
        monkeypatch.setattr(cpus.time, "monotonic", lambda: seconds)
        monkeypatch.setattr(cpus.time, "process_time", lambda: own_seconds)
        write_tree(tmp_path, {"proc/stat": stat})

    advance(5, 1, "cpu 0\ncpu0 0 0 0 0 0 0 0 0\ncpu1 0 0 0 0 0 0 0 0")
    others = cpus.OtherWork(tmp_path)
    advance(7, 3, "cpu 0\ncpu0 200 0 0 0 0 0 0 0\ncpu1 100 0 20 50 0 0 0 30")
    assert others.busy_cpus() == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("oldest_first", "expected_gbps"),
    [
        ([(21, 0), (15, 1.5)], 21),
        ([(21, 0), (22, 1.5)], 21),
        ([(21, 0), (30, 1.5)], 30),
        ([(18, 1.5), (15, 1.5)], 18),
        ([(30, 1.5), (21, 0)], 21),
        ([(30, 0), (21, 0.1)], 21),
    ],
)
def test_a_busy_machines_figure_never_lowers_the_ceiling(oldest_first, expected_gbps):
    records = Records(MACHINE, print)
    for gbps, other_cpus in oldest_first:
        records.add(Ceiling(measured(gbps, other_cpus)))
    assert records.bandwidth().total_bytes_per_second == expected_gbps * 1e9


def test_the_ceiling_is_no_lower_than_any_point_of_its_chart():
    found = Bandwidth([Cell(0, 0, 15e9)], 15e9, 2, [CurvePoint(1, 21e9), CurvePoint(2, 15e9)])
    assert "21.0 GB/s is the ceiling" in found.describe()
    assert limits_of(made_up_machine(sockets=1), found, None).ceilings == {"node 0": 21e9, "socket 0": 21e9}
    found.other_cpus = 1.2
    assert "took 1.2 CPUs" in found.describe()
    assert "is the ceiling" not in found.describe()


def test_a_total_is_remembered_and_measured_again_only_if_it_was_disturbed(monkeypatch):
    class IdleProbe:
        readers = tuple(SimpleNamespace(memory_node=thread % 2) for thread in range(8))

        def __init__(self, *arguments):
            self.buffers = list

    results = [(15e9, 0.0), (8e9, 1.5), (8e9, 0.0), (21e9, 0.0), (11e9, 0.0), (12e9, 0.0)]
    monkeypatch.setattr(measurement, "Probe", IdleProbe)
    monkeypatch.setattr(measurement, "_rate_beside_others", lambda *arguments: results.pop(0))
    events = []
    assert [measurement.known_or_measured_total(MACHINE, events.append) for _ in range(3)] == [15e9, 21e9, 21e9]
    (warning,) = (event for event in events if isinstance(event, Notice))
    assert "was busy" in warning.message
    ceilings = limits_of(MACHINE, Records(MACHINE, print).bandwidth(), None).ceilings
    assert (ceilings["node 0"], ceilings["node 1"]) == (11e9, 12e9)


@pytest.mark.parametrize(
    ("ceiling", "gbps", "expected"),
    [
        (measured(100, 0), None, "Memory ceiling 100.0 GB/s (measured). The bottleneck is unknown without a live"),
        (measured(100, 2), None, "at least 100.0 GB/s (measured on a busy machine)"),
        (measured(100, 0), 90, "90% of the ceiling. Likely bottleneck: memory bandwidth."),
        (measured(100, 0), 20, "since memory has room"),
        (measured(100, 2), 140, "against 100.0 GB/s measured on a busy machine. The bottleneck may be memory"),
        (None, 90, "until the ceiling is measured"),
    ],
)
def test_the_headline_says_which_of_ceiling_and_traffic_is_missing(ceiling, gbps, expected):
    traffic = [Traffic("node", 0, gbps * 1e9, "estimated: bytes")] if gbps else []
    assert expected in headline(MachineSample(0, traffic, workload_cpus=8), limits_of(MACHINE, ceiling, None))
