"""A job that runs into a throttle remembers its point, with no monitor or window open."""

import threading
from contextlib import closing
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from rigtune.app.cli.bench import command as bench_command
from rigtune.app.cli.output import JsonOutput
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.telemetry.monitor.sampling import Monitor
from rigtune.engine.telemetry.readings import DimmReading, MachineSample, Traffic
from rigtune.engine.telemetry.records import Records
from rigtune.engine.tuning.conditions import Supervisor
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.search.space import engine_of


def throttling_sample(second):
    traffic = Traffic("node", 0, 60e9 if second < 30 else 40e9, "synthetic")
    return MachineSample(second, [traffic], [DimmReading("A1", 48 + min(second, 30))], workload_cpus=4)


@pytest.fixture
def play(monkeypatch):
    """Calling it hands the job's monitor a span of samples, and returns once they have been looked at."""
    asked = threading.Semaphore(0)
    done = threading.Semaphore(0)
    spans = []

    def samples(monitor):
        while asked.acquire() and spans:
            yield from map(throttling_sample, spans.pop())
            done.release()

    def play(span):
        spans.append(span)
        asked.release()
        assert done.acquire(timeout=60)

    monkeypatch.setattr(Monitor, "samples", samples)
    yield play
    asked.release()


def remembered_celsius():
    drop = Records(read_topology(), print).throttle()
    return drop and drop.celsius


@pytest.mark.parametrize(("trials", "celsius"), [([range(60)], 78), ([range(30), range(30, 60)], None)])
def test_a_tune_learns_from_a_drop_within_a_trial_and_not_from_slower_settings(play, trials, celsius):
    spans = iter(trials)
    backend = Mock()
    backend.measure = lambda *arguments: play(next(spans)) or Trial(stage="baseline", settings=Settings())
    with closing(Supervisor({engine_of(Settings()): backend}, (), read_topology(), None, False)) as supervisor:
        for _ in trials:
            supervisor.measure("baseline", Settings(), 1, False, 60)
    assert remembered_celsius() == celsius


def test_a_bench_learns_from_a_drop(play, chat_model, monkeypatch):
    from rigtune.engine.measuring.bench import Bench

    measure = Bench.measure
    monkeypatch.setattr(Bench, "measure", lambda *arguments: play(range(60)) or measure(*arguments))
    done = CliRunner().invoke(bench_command, [str(chat_model), "-p0", "-n1", "-r1", "--threads=1"], obj=JsonOutput())
    assert done.exit_code == 0, done.exception
    assert remembered_celsius() == 78
