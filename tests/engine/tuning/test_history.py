import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import msgspec
import pytest

from rigtune import RigtuneError
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.telemetry.readings import CoreReading, DimmReading, MachineSample
from rigtune.engine.tuning.conditions import Competition, is_unsettled, throttling_in
from rigtune.engine.tuning.history import History, compare
from support.models import DATA


@pytest.fixture
def history(tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.sqlite3")) as database:
        database.executescript((DATA / "history" / "format-1.sql").read_text())
    return History(tmp_path / "history.sqlite3")


def test_format_1_still_opens_whole(history):
    (run,) = history.runs()
    assert (run.state, run.setup.request.backend, run.facts()["Status"]) == ("finished", "llama.cpp", "faster")
    assert history.trials(run.id) == run.profile.measurements.trials


def test_an_unreadable_run_is_flagged_and_the_rest_load(history):
    history.begin(history.run(1).setup)
    with closing(sqlite3.connect(history.path)) as database, database:
        database.execute("UPDATE runs SET profile = '{' WHERE id = 1")
    assert [run.state for run in history.runs()] == ["running", "unreadable"]


def test_a_comparison_flags_another_machine_or_build(history):
    setup = history.run(1).setup
    other = msgspec.structs.replace(
        setup, build="later", machine=msgspec.structs.replace(setup.machine, fingerprint="0")
    )
    assert compare(history.run(1), history.run(history.begin(setup)))[0] == ""
    assert "machine and build" in compare(history.run(1), history.run(history.begin(other)))[0]


def test_a_later_or_damaged_file_is_left_alone(history):
    with closing(sqlite3.connect(history.path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(RigtuneError, match="Upgrade"):
        history.runs()
    history.path.write_text("not a database, but somebody's file" * 9)
    with pytest.raises(RigtuneError, match="move the file away"):
        history.runs()


def test_signs_that_a_trial_was_distorted():
    sample = MachineSample(0, dimms=[DimmReading("A1", 79)], cores=[CoreReading((0,), 0, 1, 1, throttled=True)])
    assert throttling_in([sample], 78) == ["the CPU throttled", "a DIMM reached its throttle point"]
    assert throttling_in([MachineSample(0, dimms=[DimmReading("A1", 79)])], None) == []
    assert is_unsettled([10, 11, 12]) and not is_unsettled([10, 12, 11]) and not is_unsettled([10, 10.1, 10.2])


def test_a_competing_process_is_noticed():
    detach = "import os, time\nif pid := os.fork(): print(pid); os._exit(0)\n"
    detach += "os.close(1)\nwhile time.process_time() < 1: pass"
    subprocess.check_output([sys.executable, "-uc", detach])
    competition = Competition(read_topology())
    time.sleep(0.5)
    assert competition.busiest()
