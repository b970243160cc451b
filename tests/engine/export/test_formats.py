"""Each export is read by its real consumer where one is installed, and otherwise by a standard parser."""

import configparser
import csv
import io
import json
import os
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
from rigtune.engine.machine.allocation import Allocation
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.profile import ModelIdentity, Profile, read_profile
from support.llama import fake_server
from support.machines import install_program
from support.models import DATA

AWKWARD = """=a b'c"d$HOME %h `e` \\ é"""


def export(name, profile):
    return FORMATS[name][0](profile)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def profile(tmp_path, monkeypatch):
    folder = tmp_path / AWKWARD
    program, model = fake_server(folder), folder / "m-00001-of-00001.gguf"
    model.touch()
    install_program(monkeypatch, tmp_path, "curl", "exit 0")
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


def assert_starts_exactly(command, profile, port="8080"):
    starts = os.path.dirname(profile.llama.program) + "/starts.jsonl"  # noqa: PTH120
    assert subprocess.run(command, capture_output=True).returncode != 0 and not os.path.exists(starts)  # noqa: PTH110
    subprocess.run(command, check=True, env=os.environ | {"LLAMA_API_KEY": "se same"})
    with open(starts) as file:  # noqa: PTH123
        start = json.load(file)
    assert start["arguments"] == [
        *("--model", profile.model.path, "--threads", "3", "--load-mode", "mmap", "--alias", AWKWARD, "--exit"),
        *("--host", "127.0.0.1", "--port", port, "--api-key", "se same"),
    ]
    assert (start["environment"]["GGML_X"], start["directory"]) == (AWKWARD, profile.llama.directory)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_script_passes_every_word_as_it_is_and_needs_its_key(profile, tmp_path, shell):
    (tmp_path / "serve.sh").write_text(text := export("sh", profile))
    assert "iflag=nocache" in text and "/completion" in text
    assert_starts_exactly([shell, tmp_path / "serve.sh"], profile)


def test_a_job_chooses_its_cpus_port_and_key_when_it_starts(profile, tmp_path):
    profile.settings = LlamaSettings(cpus="900")
    profile.machine.allocation = Allocation(cpus=4, memory_mib=9, partition="big", modules=["cuda/12"])
    text = export("sbatch", profile)
    assert all(
        f"#SBATCH --{x}\n" in text for x in ("cpus-per-task=4", "mem=9M", "partition=big")
    ) and "900" not in text.split("set -e")[1].replace(str(tmp_path), "")
    script, variables = (
        'module() { echo "loaded $2"; }\n' + text,
        os.environ | {"SLURM_JOB_ID": "7", "SLURM_SUBMIT_HOST": "front"},
    )
    said = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=variables, text=True)
    start = json.loads((tmp_path / AWKWARD / "starts.jsonl").read_text())
    host, port = start["arguments"][-3::2]
    assert (
        "loaded cuda/12" in said
        and f"-L 8080:{host}:{port} " in said
        and "@front" in said
        and AWKWARD in start["arguments"]
    )
    assert start["environment"]["LLAMA_API_KEY"] == (tmp_path / "rigtune-7.key").read_text().strip() not in said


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


def test_llama_swap(profile):
    (entry,) = yaml.safe_load(export("llama-swap", profile))["models"].values()
    assert entry["cmd"].count("${") == entry["cmd"].count("${PORT}")
    assert_starts_exactly(shlex.split(entry["cmd"].replace("${PORT}", "5800")), profile, "5800")
    profile.evict, profile.llama.secrets, profile.llama.directory = False, {}, None
    (entry,) = yaml.safe_load(export("llama-swap", profile))["models"].values()
    assert AWKWARD in shlex.split(entry["cmd"]) and entry["env"] == [f"GGML_X={AWKWARD}"]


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


def test_tables(profile):
    rows = list(csv.DictReader(io.StringIO(export("csv", profile))))
    assert len(rows) == len(profile.measurements.trials) and rows[0]["model"] == f"'{profile.model.name}"
    assert msgspec.json.decode(export("json", profile), type=Profile) == profile


@pytest.mark.parametrize("name", ["html", "markdown"])
def test_a_report_keeps_names_as_text_and_folders_out(profile, tmp_path, name):
    tags, texts, parser, page = [], [], HTMLParser(), export(name, profile)
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(page if name == "html" else MarkdownIt("commonmark").enable("table").render(page))
    assert "<b>*x*</b>|\\" in "".join(texts) and not {"b", "em", "script", "link", "img"} & set(tags)
    assert tags.count("table") == 2 and ("circle" in tags) == (name == "html") and tmp_path.name not in page


def test_the_embedded_engine_is_never_exported_as_llama_cpp():
    profile = Profile(settings=Settings(threads=3, placement="mirror"), model=ModelIdentity("M", "0", "/m.gguf"))
    for name in ("sh", "systemd", "llama-swap", "sbatch"):
        assert "rigtune serve /m.gguf" in export(name, profile) and "--placement mirror" in export(name, profile)
    for name in ("llama-preset", "ollama"):
        with pytest.raises(InputError, match="measured on the embedded engine"):
            export(name, profile)
