import json
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from rigtune.engine.tuning.profile import read_profile
from support.commands import RIGTUNE, events_of, refusal_of, result_of
from support.models import DATA, random_model

GOOD_PROFILE = (DATA / "profiles" / "format-1.toml").read_text()


@contextmanager
def tuning(model, out):
    """Yield the tuner and its trial process, once the baseline is measured and a further trial is running."""
    arguments = ["tune", "--json", model, "--out", out, "--budget", "1h", "-p", "2048", "-n", "512"]
    with subprocess.Popen([*RIGTUNE, *arguments], stdout=subprocess.PIPE, text=True) as tuner:
        try:
            events = map(json.loads, tuner.stdout)
            next(event for event in events if event["event"] == "trial")
            next(event for event in events if event.get("stage") == "Measuring")
            (trial,) = psutil.Process(tuner.pid).children()
            yield tuner, trial, events
        finally:
            tuner.kill()


def test_run_uses_the_profile_that_tune_wrote(chat_model, data_home):
    *events, result = events_of("tune", chat_model, "--budget", "10m", "-p", 128, "-n", 8, "--batch", 96)
    assert result["verdict"] in ("faster", "no-difference")
    assert result["gain_interval"][0] <= result["gain"] <= result["gain_interval"][1]
    assert {"batch", "huge pages", "confirm"} <= {e["trial"]["stage"] for e in events if e["event"] == "trial"}
    path = Path(result["profile_path"])
    assert path.is_relative_to(data_home) and read_profile(path).settings.batch == result["best"]["settings"]["batch"]

    answer = ["run", chat_model, "--prompt", "hello", "-n", 1]
    assert result_of(*answer)["settings"] == result["best"]["settings"] | {"context": 4096}
    assert result_of(*answer, "--batch", 3)["settings"]["batch"] == 3
    assert result_of(*answer, "--no-profile")["settings"]["batch"] == 512
    assert result_of("run", "--profile", path, "--prompt", "hello", "-n", 1)["profile"] == str(path)


def test_a_profile_of_another_model_is_used_with_a_warning(chat_model):
    events = events_of("bench", chat_model, "--profile", DATA / "profiles" / "format-1.toml", "-p", 2, "-n", 2)
    assert any("tuned for another model" in event.get("message", "") for event in events)


def test_stopping_keeps_the_trials_and_the_good_profile(chat_model, tmp_path):
    (out := tmp_path / "p.toml").write_text(GOOD_PROFILE)
    with tuning(chat_model, out) as (tuner, trial, events):
        tuner.send_signal(signal.SIGINT)
        result = list(events)[-1]
        assert (tuner.wait(), result["verdict"], result["profile_path"]) == (130, "provisional", None)
    assert result["trials"] and not trial.is_running() and out.read_text() == GOOD_PROFILE


def test_a_crashed_trial_is_a_row_and_the_search_goes_on(chat_model, tmp_path):
    with tuning(chat_model, tmp_path / "p.toml") as (_, trial, events):
        trial.send_signal(signal.SIGSEGV)
        rows = (event["trial"] for event in events if event["event"] == "trial")
        assert "Segmentation fault" in next(row["error"] for row in rows if row["error"])
        assert next(rows)["decode_tps"] > 0


def test_a_trial_dies_with_the_tuner(chat_model, tmp_path):
    with tuning(chat_model, tmp_path / "p.toml") as (tuner, trial, _):
        trial.suspend()  # so that it cannot end by itself, on finding its pipes closed
        tuner.kill()
        psutil.wait_procs([trial], timeout=5)
        assert not trial.is_running() or trial.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("victim", ["p.toml", "m.gguf"])
def test_a_refused_run_replaces_nothing(victim, tmp_path):
    model = random_model().write(tmp_path / "m.gguf")
    (tmp_path / "p.toml").write_text(GOOD_PROFILE)
    before = (tmp_path / victim).read_bytes()
    refusal_of("tune", model, "--out", tmp_path / victim, *(["--nodes", "999"] if victim == "p.toml" else []))
    assert (tmp_path / victim).read_bytes() == before
