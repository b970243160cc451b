"""Each export is read by its real consumer where one is installed, and otherwise by a standard parser."""

import configparser
import csv
import io
import os
import re
import shlex
import shutil
import subprocess
from html.parser import HTMLParser

import msgspec
import pytest
import yaml
from markdown_it import MarkdownIt

from rigtune import InputError, Settings
from rigtune.engine.export import FORMATS
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.store.profile import ModelIdentity, Profile, read_profile
from support.llama import fake_server
from support.models import DATA

AWKWARD = """=a b'c"d$HOME %h `e` \\ é"""


def export(name, profile):
    return FORMATS[name][0](profile)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def profile(tmp_path):
    folder = tmp_path / AWKWARD
    program, model = fake_server(folder), folder / "m-00001-of-00001.gguf"
    model.touch()
    command = LlamaCommand(
        program=str(program),
        directory=str(folder),
        environment={"GGML_X": AWKWARD},
        options=[["--alias", AWKWARD], ["--exit"]],
        secrets={"--api-key": "LLAMA_API_KEY"},
    )
    return msgspec.structs.replace(
        read_profile(DATA / "profiles" / "format-1-llama.toml"),
        settings=LlamaSettings(threads=3, cpus=str(min(os.sched_getaffinity(0))), load_mode="mmap"),
        llama=command,
        evict=True,
        model=ModelIdentity(f"{AWKWARD}\n<b>*x*</b>|\\", "0", str(model)),
    )


@needs("shellcheck")
@pytest.mark.parametrize("name", ["sh", "sbatch"])
def test_shellcheck(profile, name):
    subprocess.run(["shellcheck", "--severity=warning", "-"], input=export(name, profile), text=True, check=True)


@needs("systemd-analyze")
@pytest.mark.parametrize("cpus", [None, "0"])
def test_systemd_reads_the_unit_as_meant(profile, tmp_path, cpus):
    profile.settings = LlamaSettings(cpus=cpus)
    (tmp_path / "llm.service").write_text(export("systemd", profile))
    verify = ["systemd-analyze", "verify", tmp_path / "llm.service"]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert (done.returncode, "llm.service" in done.stderr) == (0, False), done.stderr
    dump = subprocess.run(
        verify, capture_output=True, text=True, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    ).stdout
    assert f"Environment: GGML_X={AWKWARD}\n" in dump and f"WorkingDirectory: {profile.llama.directory}\n" in dump
    assert """--alias "=a b'c\\"d\\$\\$HOME %h""" in dump  # $$ becomes $ only when it starts


@pytest.mark.parametrize("text", ["a\x85b", "a\x7fb", "a\u2028b", "\U0001f999 : #"])
def test_llama_swap_holds_any_text(profile, text):
    profile.llama.environment = {"GGML_X": text}
    profile.llama.options = [["--alias", text]]
    profile.model.name = "${env.NAME}"
    exported = export("llama-swap", profile)
    (entry,) = yaml.safe_load(exported)["models"].values()
    assert text in shlex.split(entry["cmd"]) and f"GGML_X={text}" in entry["env"]
    assert exported.count("${") == exported.count("${PORT}")


def test_a_unit_lifts_the_limit_on_locking_and_tells_of_lingering(profile):
    text = export("systemd", profile)
    assert "\nLimitMEMLOCK=infinity\n" in text and "loginctl enable-linger" in text


@pytest.mark.parametrize(
    ("settings", "command", "count", "kept"),
    [
        ({}, {"gpu_count": 2}, 2, ""),  # --fit uses them all unasked
        ({"gpu_layers": 99}, {"gpu_count": 0}, 0, ""),
        ({"gpu_layers": 99}, {"environment": {"CUDA_VISIBLE_DEVICES": "2,3"}}, 2, ""),
        ({"gpu_layers": 99, "tensor_split": "1,1,2"}, {}, 3, ""),
        ({}, {"gpu_count": 4, "options": [["--device", "none"]]}, 0, ""),
        ({}, {"options": [["--device", "CUDA3,CUDA1"], ["--override-tensor", "a=CUDA3"]]}, 2, "CUDA1,CUDA0 a=CUDA1"),
        ({"devices": "CUDA3,CUDA1"}, {"options": [["--device", "CUDA0,CUDA1,CUDA3"]]}, 2, "CUDA1,CUDA0"),
    ],
)
def test_a_job_asks_for_the_gpus_that_were_used_and_takes_those_that_it_gets(profile, settings, command, count, kept):
    profile.settings = LlamaSettings(**settings)
    profile.llama = LlamaCommand(program="/llama-server", **command)
    text = export("sbatch", profile)
    assert re.findall(r"--gpus-per-node=(\d+)", text) == ([str(count)] if count else [])
    assert "CUDA_VISIBLE_DEVICES=" not in text and set(kept.split()) <= set(text.split())


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [
        ({"batch": 4096, "micro_batch": 1024, "context": 8192}, ["num_batch 1024", "num_ctx 8192"]),
        ({"batch": 4096, "context": 0}, ["num_batch 512"]),
        ({"batch": 64, "micro_batch": 1024}, ["num_batch 64"]),
    ],
)
def test_a_modelfile_has_the_micro_batch_and_every_shard(profile, settings, parameters):
    profile.settings = LlamaSettings(**settings)
    profile.model.path = "/m-00001-of-00002.gguf"
    lines = [line for line in export("ollama", profile).splitlines() if not line.startswith("#")]
    assert lines[:2] == ['FROM "/m-00001-of-00002.gguf"', 'FROM "/m-00002-of-00002.gguf"']
    assert [line.removeprefix("PARAMETER ") for line in lines[2:]] == parameters


@pytest.mark.parametrize("name", ["sh", "systemd", "llama-swap", "llama-preset", "ollama", "sbatch"])
def test_a_tilde_is_the_home_folder(profile, name, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    profile.model.path = "~/m.gguf"
    profile.llama = LlamaCommand(program="~/llama-server", directory="~/d", options=[["--mmproj", "~/p.gguf"]])
    assert "~/" not in export(name, profile).replace("~/.config", "") and "/home/me/m.gguf" in export(name, profile)


def test_a_preset_and_a_modelfile_say_what_they_leave_out(profile):
    (parser := configparser.ConfigParser(interpolation=None)).read_string(text := export("llama-preset", profile))
    (section,) = parser.sections()
    assert (parser[section]["model"], parser[section]["exit"]) == (profile.model.path, "true")
    assert "cannot express taskset" in text
    profile.model.path = "/my models/m.gguf"
    lines = export("ollama", profile).splitlines()
    assert lines[-3:] == ['FROM "/my models/m.gguf"', "PARAMETER num_thread 3", "PARAMETER use_mmap true"]
    assert "cannot express: CPUs" in lines[-4]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("llama-preset", "/a;b"),
        ("llama-preset", "/a#b"),
        ("llama-swap", "/${x}"),
        ("ollama", '/a"b'),
        ("ollama", "/a\nb"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(profile, name, path):
    profile.model.path = path
    with pytest.raises(InputError, match="cannot hold"):
        export(name, profile)


@pytest.mark.parametrize("name", [AWKWARD, "=a\rb", "=a\nb"])
def test_tables(profile, name):
    profile.model.name = name
    rows = list(csv.DictReader(io.StringIO(export("csv", profile), newline="")))
    assert len(rows) == len(profile.measurements.trials) and rows[0]["model"] == f"'{profile.model.name}"
    assert msgspec.json.decode(export("json", profile), type=Profile) == profile


@pytest.mark.parametrize("name", ["html", "markdown"])
def test_a_report_keeps_names_as_text_and_folders_out(profile, tmp_path, name):
    tags, texts, parser, page = [], [], HTMLParser(), export(name, profile)
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(page if name == "html" else MarkdownIt("commonmark").enable("table").render(page))
    assert "<b>*x*</b>|\\" in "".join(texts) and not {"b", "em", "script", "link", "img"} & set(tags)
    assert tags.count("table") == 2 and ("circle" in tags) == (name == "html") and tmp_path.name not in page


@pytest.mark.parametrize(
    "path",
    ["/media/A Secret/hf", "/a,Secret/b", "/x/lib:/Secret b/lib", "../Secret/m", "/home/Secret", "/it's Secret/m"],
)
def test_no_folder_is_in_a_report(profile, path):
    profile.llama.environment = {"HF_HOME": path}
    profile.llama.options = [["--lora", path], ["--override-kv", f"name=str:{path}"]]
    profile.measurements.notes = [f"Cannot open '{path}/m.gguf'.", "Nor /other Secret/m.gguf: 3 tokens/s is all."]
    text = export("markdown", profile)
    assert "Secret" not in text and "Nor m.gguf: 3 tokens/s is all." in text


def test_the_embedded_engine_is_never_exported_as_llama_cpp():
    profile = Profile(settings=Settings(threads=3, placement="mirror"), model=ModelIdentity("M", "0", "/m.gguf"))
    for name in ("sh", "systemd", "llama-swap", "sbatch"):
        assert "rigtune serve /m.gguf" in export(name, profile) and "--placement mirror" in export(name, profile)
    assert [name for name in ("sh", "llama-swap") if "--behind-proxy" in export(name, profile)] == ["llama-swap"]
    for name in ("llama-preset", "ollama"):
        with pytest.raises(InputError, match="measured on the embedded engine"):
            export(name, profile)
