import subprocess
import sys
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

from rigtune import Settings
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.telemetry.readings import CoreReading, DimmReading, MachineSample
from rigtune.engine.tuning import competition
from rigtune.engine.tuning.competition import UNSEEN_WORK, Competition, CpuSeconds, foreign_seconds, read_cpu_seconds
from rigtune.engine.tuning.conditions import Supervisor, is_unsettled, throttling_in
from rigtune.engine.tuning.results import Trial

SPIN = "import time\nwhile time.process_time() < 0.3: pass\n"


def test_signs_that_a_trial_was_distorted():
    sample = MachineSample(0, dimms=[DimmReading("A1", 79)], cores=[CoreReading((0,), 0, 1, 1, throttled=True)])
    assert throttling_in([sample], 78) == ["the CPU throttled", "a DIMM reached its throttle point"]
    assert throttling_in([MachineSample(0, dimms=[DimmReading("A1", 79)])], None) == []
    assert is_unsettled([10, 11, 12]) and not is_unsettled([10, 12, 11]) and not is_unsettled([10, 10.1, 10.2])


def test_a_trial_is_marked_with_what_disturbed_it(monkeypatch):
    monkeypatch.setattr(Competition, "busiest", lambda self, running_only: "make (7)")
    backend = Mock()
    backend.measure.return_value = Trial(stage="baseline", settings=Settings(), decode_runs=[10, 11, 12])
    with closing(Supervisor({(Settings, None): backend}, (), read_topology(), None, False)) as supervisor:
        marks = supervisor.measure("baseline", Settings(), 3, False, 60).marks
    assert marks[-2:] == ["make (7) competed for the CPUs", "its speed had not settled"]


def test_a_process_that_has_ended_is_in_the_kernels_total():
    cpus = set(read_topology().allowed_cpus)
    before = read_cpu_seconds(cpus)
    # The grandchild is nobody's child here, and the pipe closes as it ends.
    subprocess.check_output([sys.executable, "-ISc", f"import os\nif os.fork(): os._exit(0)\n{SPIN}"])
    assert foreign_seconds(before, read_cpu_seconds(cpus)) > 0.15


def test_our_own_ended_children_are_no_competition(monkeypatch):
    """The total is that of a machine on which nothing else runs."""
    monkeypatch.setattr(competition, "_busy_seconds", lambda cpus: sum(psutil.Process().cpu_times()[:4]))
    before = read_cpu_seconds(set())
    subprocess.run([sys.executable, "-ISc", SPIN], check=True)
    assert foreign_seconds(before, read_cpu_seconds(set())) < 0.15


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (CpuSeconds(1, 9, ours={"old": 105}, kernel={"kswapd": 4}), 0),
        (CpuSeconds(1, 9, ours={"new": 2}, reaped=101), 6),
        (CpuSeconds(1, 9, ours={"new": 9}), 0),  # the old server was a script's child, which nobody waited for
    ],
)
def test_a_trial_that_replaces_its_server_counts_only_its_own_time(after, expected):
    assert foreign_seconds(CpuSeconds(0, 0, ours={"old": 100}), after) == expected


@pytest.mark.parametrize(
    ("total", "running", "expected"), [(10, 0, UNSEEN_WORK), (10, 8, "name"), (0, 8, "name"), (1, 0.5, None)]
)
def test_the_main_competitor_is_named(monkeypatch, total, running, expected):
    process = psutil.Process()
    moments = iter([CpuSeconds(0, 0), CpuSeconds(10, total, others={process: running})])
    monkeypatch.setattr(competition, "read_cpu_seconds", lambda cpus: next(moments))
    monkeypatch.setattr(competition, "_COMPETING_SHARE", 0)
    names = {"name": f"{process.name()} ({process.pid})"}
    assert Competition(read_topology()).busiest() == names.get(expected, expected)


def test_a_running_process_is_seen():
    script = f"import os\nif pid := os.fork(): print(pid); os._exit(0)\n{SPIN}print()\ninput()"
    with subprocess.Popen([sys.executable, "-ISuc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        other = psutil.Process(int(parent.stdout.readline()))
        parent.stdout.readline()
        assert read_cpu_seconds(set()).others[other] > 0.2
        parent.stdin.write(b"\n")
