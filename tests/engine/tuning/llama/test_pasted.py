import shlex
import subprocess

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigtune import InputError
from rigtune.engine.tuning.llama.build import parse_flags
from rigtune.engine.tuning.llama.command import SPELLINGS, wrapper
from rigtune.engine.tuning.llama.pasted import read_pasted
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.llama.shell_words import commands_in
from support.llama import FLAG_LISTS, fake_server
from support.machines import made_up_machine

CLEAN = """MODELS="/my models"
export CUDA_VISIBLE_DEVICES=1
GGML_X=1 numactl -N 1 --membind=1 ./llama-server \\
  -m "$MODELS/a.gguf" -t 8 --ubatch_size 4 -fa 1 -c ${CTX:-8192} \\
  --jinja --temp -0.5 -ot 'exps=CPU' --host 0.0.0.0 --port 9000"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, dialect="new"):
        fake_server(tmp_path, dialect)
        return read_pasted(text, None, made_up_machine())

    return read


def test_what_is_tuned_and_what_is_kept(read):
    pasted = read(CLEAN)
    tuned = {"threads": 8, "micro_batch": 4, "flash_attention": "on", "context": 8192}
    assert pasted.settings == LlamaSettings(cpus="4-7,12-15", memory="bind:1", **tuned)
    assert pasted.command.options == [["--jinja"], ["--temp", "-0.5"], ["--override-tensor", "exps=CPU"]]
    assert pasted.command.environment == {"CUDA_VISIBLE_DEVICES": "1", "GGML_X": "1"}
    assert (pasted.model, pasted.command.host, pasted.command.port) == ("/my models/a.gguf", "0.0.0.0", 9000)
    assert wrapper(pasted.settings) == ["numactl", "--physcpubind=4-7,12-15", "--membind=1"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\\\n", "\\  \n"),
        f"```bash\n#!/bin/bash\nset -e\n{CLEAN} # mine\n```",
        CLEAN.replace("GGML_X", "$ GGML_X").replace("'exps=CPU'", "\u2018exps=CPU\u2019").replace(" -t ", "\u00a0-t "),
        CLEAN.replace("numactl", "nohup numactl") + " > server.log 2>&1 &",
        CLEAN.replace("GGML_X", "exec env GGML_X") + ' "$@" 2>&1 | tee log',
    ],
)
def test_a_command_as_people_paste_it(read, text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        'a "b $X c" $X$X d\\ e',
        "a ${E:-z}${U-'y'} \"$E\" $E '$X' \\$X",
        'a "q\\"\\\\ \\$ \\n" ~/x x~ "~" #c',
        "a b#c -x=$X",
    ],
)
def test_words_are_split_as_bash_splits_them(text):
    variables = {"X": "1 2", "E": "", "HOME": "/h"}
    printed = subprocess.check_output(["/bin/bash", "-c", f"printf '%s\\0' {text}"], env=variables, text=True)
    assert list(commands_in(text, variables)) == [printed.split("\0")[:-1]]


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.text("a $`'\"\\#;&|>~{}=-", max_size=8), min_size=1, max_size=4))
def test_quoted_words_come_back(words):
    assert list(commands_in(shlex.join(["x", *words]), {})) == [["x", *words]]


def test_no_key_is_kept(read, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "sesame")
    pasted = read("HF_TOKEN=sesame P=https://me:sesame@proxy ./llama-server --api-key sesame -hft $UNSET_ONE")
    assert b"sesame" not in msgspec.json.encode([pasted.command, pasted.notes])
    assert {"--api-key", "--hf-token", "HF_TOKEN", "P"} <= pasted.command.secrets.keys()


@pytest.mark.parametrize(
    ("dialect", "flags"),
    [
        ("old", "--no-mmap --flash-attn --fit"),
        ("old", "--mlock"),
        ("new", "--load-mode dio --flash-attn off --cpu-moe"),
    ],
)
def test_each_build_gets_its_own_flags_back(read, dialect, flags):
    pasted = read(f"./llama-server {flags}", dialect)
    assert not pasted.command.options
    assert " ".join(" ".join(option) for option in pasted.command.tuned_options(pasted.settings)) == flags


def test_a_relative_file_keeps_its_folder(read, tmp_path):
    (tmp_path / "chat.jinja").touch()
    pasted = read(
        f"cd {tmp_path} && taskset -c 0-6:2 ./llama-server -t -1 --chat-template-file chat.jinja --port ${{PORT}}"
    )
    assert (pasted.command.directory, pasted.settings.cpus, pasted.settings.threads) == (str(tmp_path), "0,2,4,6", 16)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("./llama-server -m $(touch ran)", "not done"),
        ('./llama-server -m "`touch ran`"', "not done"),
        ("./llama-server -m $NOT_SET_HERE", "NOT_SET_HERE, which is not set"),
        ("./llama-server -m 'a", "never closed"),
        ("touch ran; ls", "does not start llama-server"),
        ("docker run image ./llama-server", "through 'docker'"),
        ("./llama-server -t many", "threads cannot be 'many'"),
        ("numactl -N 5 ./llama-server", "node 5"),
        ("/absent/llama-server", "Cannot run"),
        pytest.param("x" * 200_000, "longer than", id="huge"),
    ],
)
def test_a_bad_command_is_refused_and_nothing_in_it_runs(read, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not FLAG_LISTS.exists(), reason="no lists of real builds' flags: see docs/development.md")
def test_every_spelling_is_a_real_builds():
    flags = parse_flags((FLAG_LISTS / "flags-f5e6915.txt").read_text())
    assert all(flags[spelling].takes_value for spellings in SPELLINGS.values() for spelling in spellings)
    old = parse_flags((FLAG_LISTS / "flags-b9222.txt").read_text())
    assert [old[flag].name for flag in ("--mmap", "--no-mmap", "-dio", "-nkvo")] == [
        *("--mmap", "--no-mmap", "--direct-io", "--no-kv-offload")
    ]
