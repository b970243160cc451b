import os
import tomllib

import msgspec
import pytest

from rigtune import InputError, RigtuneError, Settings
from rigtune.engine.base.files import write_text
from rigtune.engine.tuning.store.profile import FORMAT, ModelIdentity, Profile, profile_text, read_profile
from support.models import DATA

SAMPLE = DATA / "profiles" / "format-1.toml"


@pytest.mark.parametrize("backend", ["", "-llama"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_profile_of_every_format_opens_whole(version, backend):
    sample = DATA / "profiles" / f"format-{version}{backend}.toml"
    assert tomllib.loads(profile_text(read_profile(sample))) == tomllib.loads(sample.read_text())


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"# mine\n" + text.replace(b"\n", b"  \n").strip(),
    ],
)
def test_editors_change_nothing(save, tmp_path):
    (tmp_path / "p.toml").write_bytes(save(SAMPLE.read_bytes()))
    assert read_profile(tmp_path / "p.toml") == read_profile(SAMPLE)


def test_settings_alone_are_a_profile(tmp_path):
    (tmp_path / "p.toml").write_text('format = 1\n[settings]\nbatch-threads = "4"\nhuge_pages = "off"')
    assert read_profile(tmp_path / "p.toml").settings == Settings(batch_threads=4, huge_pages=False)


def test_a_name_stays_text(tmp_path):
    profile = Profile(model=ModelIdentity('"\n[settings]\nthreads = 9 # \\ é', "0"))
    write_text(tmp_path / "p.toml", profile_text(profile))
    assert msgspec.to_builtins(read_profile(tmp_path / "p.toml")) == msgspec.to_builtins(profile)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lacks the line `format = 2`"),
        ("format = 3", "Upgrade Rigtune"),
        ("format = '1'", "without quotes"),
        ("format = 1\nthreads = 2", r"Move it under \[settings\]"),
        ("format = 1\n[setings]", "Did you mean settings"),
        ("format = 1\n[settings]\nthreds = 2", "Did you mean threads"),
        ("format = 2\n[llama]\nprogram = 'a'\nunset = ['$(x)']", "not the name of a variable"),
        ("format = 2\n[llama]\nprogram = 'a'\nsubcommand = 'Serve'", "'Serve' starts no server"),
        ("format = 2\n[llama]\nprogram = 'a'\npositions = {thread = 0}", "Did you mean threads"),
        ("format = 1\nsettings = 3", "malformed"),
        ("format = 1\n[settings]\nplacement = mirror", "not valid TOML.*line 3"),
        pytest.param("#" * 5_000_000, "too large", id="huge"),
    ],
)
def test_a_bad_profile_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_profile(tmp_path / "p.toml")


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    write_text(tmp_path / "p.toml", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RigtuneError, match="No space left"):
        write_text(tmp_path / "p.toml", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"p.toml": "old"}
