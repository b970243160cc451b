"""A whole run, on a back end whose speeds are made up, when its files give trouble."""

import json
import subprocess
import sys
import time
from unittest.mock import Mock

import click
import pytest

from rigtune import RigtuneError, Settings
from rigtune.app.cli.main import rigtune
from rigtune.app.cli.output import JsonOutput, TerminalOutput
from rigtune.engine.base.errors import InputError, NotEnoughMemoryError
from rigtune.engine.base.events import ignore
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import SYNTHETIC_KEY, open_model
from rigtune.engine.telemetry.bandwidth import measurement
from rigtune.engine.tuning import preparation, tuner
from rigtune.engine.tuning.conditions import Supervisor
from rigtune.engine.tuning.embedded.backend import EmbeddedBackend
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.search.overrides import Overrides
from rigtune.engine.tuning.search.trial_runner import TrialRunner
from rigtune.engine.tuning.store.history import History
from rigtune.engine.tuning.store.profile import read_profile
from support.models import random_model


@pytest.fixture
def tune(monkeypatch, capsys):
    """Run the command in this process, and return its exit status and what it printed."""

    def measure(self, stage, settings, repeats, restart, limit_seconds, first_prompt):
        speed = 1000.0 if settings.huge_pages else 2000.0
        return Trial(stage=stage, settings=settings).with_runs([speed], [speed])

    def tune(*arguments):
        words = ["tune", *map(str, arguments)]
        output = JsonOutput() if "--json" in words else TerminalOutput()
        try:
            with rigtune.make_context("rigtune", words, obj=output) as context:
                rigtune.invoke(context)
        except click.exceptions.Exit as done:
            return done.exit_code, capsys.readouterr()
        return 0, capsys.readouterr()

    monkeypatch.setattr(Supervisor, "measure", measure)
    monkeypatch.setattr(measurement, "known_or_measured_total", lambda topology, report: None)
    return tune


def refuse(*arguments):
    raise RigtuneError("File too large.")


def test_the_verdict_is_shown_when_the_profile_cannot_be_written(tune, chat_model):
    status, printed = tune(chat_model, "--out", "/dev/full")
    assert status == 1
    assert printed.out.startswith("Faster: +100.0%")
    assert "No space left" in printed.err and "export --run 1" in printed.err
    assert History().run(1).profile.settings.huge_pages is False


def test_with_nowhere_to_write_the_settings_are_printed(tune, chat_model, monkeypatch, tmp_path):
    monkeypatch.setattr(History, "end", refuse)
    monkeypatch.setattr(tuner, "write_text", refuse)
    _, printed = tune(chat_model)
    assert "export --run" not in printed.err
    (tmp_path / "copied.toml").write_text(printed.out.partition("--profile:")[2])
    assert read_profile(tmp_path / "copied.toml").settings.huge_pages is False

    result = json.loads(tune(chat_model, "--json")[1].out.splitlines()[-1])
    assert (result["verdict"], result["profile_path"], result["profile_error"]) == ("faster", None, "File too large.")


@pytest.mark.parametrize("method", ["begin", "add_trial"])
def test_a_history_that_recovers_gets_every_trial(tune, chat_model, monkeypatch, method):
    working = getattr(History, method)

    def fail_once(*arguments):
        monkeypatch.setattr(History, method, working)
        refuse()

    monkeypatch.setattr(History, method, fail_once)
    assert "not being recorded" in tune(chat_model)[1].err
    assert History().trials(1) == History().run(1).profile.measurements.trials


def test_a_synthetic_model_given_by_path_is_resumed(tune, tmp_path):
    model = random_model()
    model.metadata[SYNTHETIC_KEY] = True
    path = model.write(tmp_path / "mine.gguf")
    assert tune(path, "--budget", "0.001s")[1].out.startswith("Provisional")
    assert History().run(1).setup.model.path == str(path)
    assert tune("--resume", "--budget", "1h")[1].out.startswith("Faster")


def test_the_budget_runs_on_the_clock_that_compilation_stops(tune, chat_model, monkeypatch):
    monkeypatch.setattr(EmbeddedBackend, "clock", lambda self: 0.0)
    monkeypatch.setattr(TrialRunner, "run_seconds", lambda *arguments: 0.0)
    assert tune(chat_model, "--budget", "0.001s")[1].out.startswith("Faster")


def test_a_lack_of_memory_names_who_holds_it_and_no_other_refusal_does(tune, chat_model, monkeypatch):
    monkeypatch.setattr(preparation, "largest_process", lambda: ("hog (7)", 2**40))
    monkeypatch.setattr(preparation, "read_free_memory", lambda: FreeMemory(1, {}))
    with pytest.raises(NotEnoughMemoryError, match=r"hog \(7\) holds"):
        tune(chat_model)
    monkeypatch.setattr(preparation, "build_plan", Mock(side_effect=InputError("free.gguf is damaged.")))
    with pytest.raises(InputError, match=r"damaged\.$"):
        tune(chat_model)


def test_tests_that_overfill_a_slot_are_refused_at_once(chat_model):
    command = LlamaCommand(program="llama-server", options=[["--parallel", "4"]])
    request = TuningRequest(llama=LlamaSettings(context=2048), command=command)
    with pytest.raises(InputError, match="each slot's context is 512"):
        preparation.prepare(open_model(chat_model), request, read_topology(), ignore)


@pytest.mark.parametrize(("compiles", "error"), [(True, None), (False, "hung")])
def test_compilation_counts_against_no_time_limit(monkeypatch, chat_model, compiles, error):
    trial = {"event": "trial", "trial": {"stage": "baseline", "settings": {}}}
    script = f"""
import time
from unittest.mock import Mock
print({json.dumps({"event": "compiling", "active": compiles})!r})
time.sleep(1.5)
print({json.dumps({"event": "compiling", "active": False})!r})
print({json.dumps(trial)!r})
input(); input()"""
    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: start([sys.executable, "-ISuc", script], **options))
    backend = EmbeddedBackend(open_model(chat_model), read_topology(), Workload(), ignore)
    try:
        found = backend.measure("baseline", Settings(), 1, True, limit_seconds=1).error
    finally:
        backend.close()
    assert error in found if error else found is None
    assert (time.monotonic() - backend.clock() > 1) == compiles


@pytest.mark.parametrize(
    ("goal", "wording"), [("request", "on 8 typical requests answered together"), ("decode", "on decoding 8 sequences")]
)
def test_a_verdict_on_several_sequences_says_so(tune, chat_model, goal, wording):
    _, printed = tune(chat_model, "--parallel", 8, "--goal", goal)
    assert wording in printed.out and "sums over 8 sequences" in printed.out


@pytest.mark.parametrize(("parallel", "pins"), [(8, {}), (None, {"parallel": "8"})])
def test_several_sequences_are_not_compared_with_one_slot(parallel, pins):
    request = TuningRequest(embedded=Settings(parallel=parallel), llama=LlamaSettings(), overrides=Overrides(pins))
    with pytest.raises(InputError, match="sum of 8 sequences"):
        tuner.plan_of(None, request, print)
