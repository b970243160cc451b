"""The results that commands print for programs."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from rigtune.app.cli.bench import _speed_rows
from rigtune.app.cli.main import rigtune
from rigtune.app.cli.output import JsonOutput
from rigtune.app.cli.results import machine, model, serving, tuning
from rigtune.app.cli.results.base import Result
from rigtune.engine.measuring.speeds import Speeds, Workload
from rigtune.engine.tuning.store.history import History
from support.models import DATA


def test_every_result_is_tagged_as_one():
    kinds = [
        kind for module in (machine, model, serving, tuning) for kind in vars(module).values() if isinstance(kind, type)
    ]
    configs = [kind.__struct_config__ for kind in kinds if issubclass(kind, Result)]
    assert {(config.tag_field, config.tag) for config in configs} == {("event", "result")}


def test_help_needs_no_numpy_and_results_no_numba():
    program = (
        "import sys, rigtune.app.cli.main; assert 'numpy' not in sys.modules;"
        "from rigtune.app.cli.results import machine, model, tuning; assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-P", "-c", program], check=True)


@pytest.mark.parametrize(("flags", "trial_count"), [([], 34), (["--no-trials"], 0), (["--compare", "1", "1"], 34)])
def test_the_history_gives_its_trials_unless_asked_not_to(capsys, flags, trial_count):
    path = History().path
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript((DATA / "history" / "format-1.sql").read_text())
    with rigtune.make_context("rigtune", ["history", *flags], obj=JsonOutput()) as context:
        rigtune.invoke(context)
    line = capsys.readouterr().out
    assert line.startswith('{"event":"result","runs":')
    assert len(json.loads(line)["runs"][0]["profile"]["measurements"]["trials"]) == trial_count


def test_bench_says_when_its_decode_speed_is_a_sum():
    speeds = Speeds([100.0], [80.0])
    assert "80.0 tokens/s summed over 4 sequences, 20.0 each" in dict(_speed_rows(speeds, Workload(), 4))["Decode"]
    assert "summed" not in dict(_speed_rows(speeds, Workload(), 1))["Decode"]
