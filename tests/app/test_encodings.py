"""Names that are not UTF-8, and locales that are not."""

import json
import os
import shutil
import subprocess

import msgspec

from rigtune.engine.tuning.store.history import History
from rigtune.engine.tuning.store.profile import profile_text, read_profile
from support.commands import RIGTUNE, refusal_of, result_of
from support.models import DATA

LATIN_1 = os.fsdecode(b"caf\xe9")
SAMPLE = DATA / "profiles" / "format-1-llama.toml"


def test_a_folder_that_is_not_utf8_is_shown_and_is_refused_before_any_trial(tmp_path, chat_model):
    (tmp_path / LATIN_1).mkdir()
    model = shutil.copy(chat_model, tmp_path / LATIN_1 / "m.gguf")
    assert result_of("inspect", model)["files"] == [f"{tmp_path}/caf\ufffd/m.gguf"]
    assert "caf\ufffd/m.gguf is not UTF-8" in refusal_of("tune", model)


def test_a_process_name_that_is_not_utf8_does_not_lose_a_result(tmp_path):
    profile = read_profile(SAMPLE)
    profile.measurements.trials[0].marks = [f"{LATIN_1} competed for the CPUs"]
    History().adopt(profile, "")
    (tmp_path / "p.toml").write_text(profile_text(profile))
    for stored in (read_profile(tmp_path / "p.toml"), History().run(1).profile):
        assert stored.measurements.trials[0].marks == ["caf\ufffd competed for the CPUs"]


def test_an_ascii_locale_changes_nothing(tmp_path):
    profile = read_profile(SAMPLE)
    profile.model = msgspec.structs.replace(profile.model, name="模型", path="/é/m.gguf")
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [*RIGTUNE, "export", "-", "--format", "json"]
    exported = subprocess.check_output(command, input=profile_text(profile).encode(), env=ascii_locale)
    assert json.loads(exported)["model"] == msgspec.to_builtins(profile.model)
