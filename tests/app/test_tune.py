from pathlib import Path

import pytest

from rigtune.engine.base.events import ignore
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.telemetry.records import Records
from rigtune.engine.tuning.store.profile import read_profile
from support.commands import events_of, refusal_of, result_of
from support.models import DATA, random_model

GOOD_PROFILE = (DATA / "profiles" / "format-1.toml").read_text()


def test_run_uses_the_profile_that_tune_wrote(chat_model, data_home):
    *events, result = events_of("tune", chat_model, "-p", 128, "-n", 8, "--batch", 96, "--try", "batch=64")
    assert result["verdict"] in ("faster", "no-difference")
    assert result["gain_interval"][0] <= result["gain"] <= result["gain_interval"][1]
    trials = [event["trial"] for event in events if event["event"] == "trial"]
    assert {96, 64} <= {trial["settings"]["batch"] for trial in trials}
    assert "confirm" in {trial["stage"] for trial in trials}
    assert Records(read_topology(), ignore).bandwidth().total_bytes_per_second > 0
    path = Path(result["profile_path"])
    assert path.is_relative_to(data_home) and read_profile(path).settings.batch == result["best"]["settings"]["batch"]

    answer = ["run", chat_model, "--prompt", "hello", "-n", 1]
    assert result_of(*answer)["settings"] == result["best"]["settings"] | {"context": 8192}
    assert result_of(*answer, "--batch", 3)["settings"]["batch"] == 3
    assert result_of(*answer, "--no-profile")["settings"]["batch"] == 512
    assert result_of("run", "--profile", path, "--prompt", "hello", "-n", 1)["profile"] == str(path)


def test_a_profile_of_another_model_is_used_with_a_warning(chat_model):
    events = events_of("bench", chat_model, "--profile", DATA / "profiles" / "format-1.toml", "-p", 2, "-n", 2)
    assert any("tuned for another model" in event.get("message", "") for event in events)


@pytest.mark.parametrize("victim", ["p.toml", "m.gguf"])
def test_a_refused_run_replaces_nothing(victim, tmp_path):
    model = random_model().write(tmp_path / "m.gguf")
    (tmp_path / "p.toml").write_text(GOOD_PROFILE)
    before = (tmp_path / victim).read_bytes()
    refusal_of("tune", model, "--out", tmp_path / victim, *(["--nodes", "999"] if victim == "p.toml" else []))
    assert (tmp_path / victim).read_bytes() == before
