import sqlite3
from contextlib import closing

import msgspec
import pytest

from rigtune import RigtuneError, Settings
from rigtune.engine.tuning.store.history import History, Run, compare
from support.models import DATA


@pytest.fixture
def history(tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.sqlite3")) as database:
        database.executescript((DATA / "history" / "format-1.sql").read_text())
    return History(tmp_path / "history.sqlite3")


def test_format_1_still_opens_whole(history):
    run = history.run(1)
    assert len(history.trials(1)) == 34
    assert (run.state, run.setup.request.backend, run.facts()["Status"]) == ("finished", "llama.cpp", "faster")
    assert history.trials(run.id) == run.profile.measurements.trials


def test_format_2_opens_and_a_new_run_brings_format_1_to_it(history, tmp_path):
    with closing(sqlite3.connect(tmp_path / "2.sqlite3")) as database:
        database.executescript((DATA / "history" / "format-2.sql").read_text())
    setup = History(tmp_path / "2.sqlite3").run(1).setup
    assert (setup.request.command.prefix, setup.request.command.positions["cpu_moe"]) == (["nice", "-n", "5"], 1)
    history.begin(setup)
    with closing(sqlite3.connect(history.path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
    assert len(history.trials(1)) == 34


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
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(RigtuneError, match="Upgrade"):
        history.runs()
    history.path.write_text("not a database, but somebody's file" * 9)
    with pytest.raises(RigtuneError, match="move the file away"):
        history.runs()


def test_a_listing_reads_no_trials_and_loses_nothing_else(history):
    whole = history.run(1)
    whole.profile.measurements.trials = []
    with closing(sqlite3.connect(history.path)) as database, database:
        database.execute("""UPDATE runs SET profile = replace(profile, '"trials":[', '"trials":["not a trial",')""")
    assert history.runs() == [whole]
    assert history.run(1).state == "unreadable"


def test_a_run_is_imported_once(history):
    profile = history.run(1).profile
    history.adopt(profile, "again")
    assert len(history.runs()) == 1
    profile.measurements.gain += 1
    history.adopt(profile, "another")
    assert history.run(2).profile == profile


def test_runs_of_unequal_sequence_counts_are_flagged(history):
    setup = history.run(1).setup
    setup.request.embedded = Settings(parallel=8)
    assert "number of sequences" in compare(history.run(1), history.run(history.begin(setup)))[0]


def test_the_listing_for_programs_is_whole(history):
    history.begin(history.run(1).setup)
    encoded = msgspec.json.encode(history.runs_to_encode())
    assert msgspec.json.decode(encoded, type=list[Run]) == [history.run(2), history.run(1)]
