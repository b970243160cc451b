import os
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pynvml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigtune import InputError
from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.tuning.llama.build import parse_flags, probe
from rigtune.engine.tuning.llama.command import SPELLINGS, LlamaCommand
from rigtune.engine.tuning.llama.pasted import read_pasted
from rigtune.engine.tuning.llama.pasted.prefix import Prefix, read_prefix
from rigtune.engine.tuning.llama.pasted.shell_words import commands_in
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.llama.start import start_of
from support.llama import FLAG_LISTS, fake_server
from support.machines import install_program, made_up_machine

CLEAN = """MODELS="/my models"
export CUDA_VISIBLE_DEVICES=1
GGML_X=1 numactl -N 1 --membind=1 ./llama-server \\
  -m "$MODELS/a.gguf" -t 8 --ubatch_size 4 -fa 1 -c ${CTX:-8192} \\
  --jinja --temp -0.5 -ot 'exps=CPU' --host 0.0.0.0 --port 9000"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)})
    monkeypatch.setattr("rigtune.engine.tuning.llama.pasted.unseen.SYSTEM_CONFIG", tmp_path / "system.ini")

    def read(text, dialect="new", model=None):
        shutil.copy(fake_server(tmp_path, dialect), tmp_path / "llama")
        return read_pasted(text, None, made_up_machine(), model)

    return read


def started(pasted):
    """The command that a launcher would run, without the folder of the test."""
    words = start_of(pasted.command, pasted.settings, pasted.model or "").words
    return " ".join(words).replace(f"{os.environ['HOME']}/", "")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_what_is_tuned_and_what_is_kept(read):
    pasted = read(CLEAN)
    tuned = {"threads": 8, "micro_batch": 4, "flash_attention": "on", "context": 8192}
    assert pasted.settings == LlamaSettings(cpus="4-7,12-15", memory="bind:1", **tuned)
    assert pasted.command.options == [["--jinja"], ["--temp", "-0.5"], ["--override-tensor", "exps=CPU"]]
    assert pasted.command.environment == {"CUDA_VISIBLE_DEVICES": "1", "GGML_X": "1"}
    assert (pasted.model, pasted.command.host, pasted.command.port) == ("/my models/a.gguf", "0.0.0.0", 9000)
    assert started(pasted).startswith("numactl --physcpubind=4-7,12-15 --membind=1 llama-server")
    assert pasted.notes == []


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\\\n", "\\  \n"),
        CLEAN.replace("\\\n", "\n"),
        f"```bash\n#!/bin/bash\nset -e\n{CLEAN} # mine\n```",
        CLEAN.replace("GGML_X", "$ GGML_X").replace("'exps=CPU'", "\u2018exps=CPU\u2019").replace(" -t ", "\u00a0-t "),
        CLEAN.replace("numactl", "nohup numactl") + " > server.log 2>&1 &",
        CLEAN.replace("GGML_X", "exec env GGML_X") + ' "$@" 2>&1 | tee log',
        CLEAN.replace("GGML_X", "(base) me@rig:~/llama.cpp$ GGML_X").replace("\\\n", "\\\n> "),
        CLEAN.replace("GGML_X", "[root@rig bin]# GGML_X").replace("\\\n", "^\n"),
        CLEAN.replace("\\\n", "\\ "),
        CLEAN.replace("\\\n", "\\ # why\n"),
        CLEAN.replace("\\\n", "`# why` \\\n"),
        f"`{CLEAN}`",
        f'cd "$(dirname "$0")"\nwhile true; do {CLEAN} > "$(date +%F).log"; done',
        f"(cd build && make)\n({CLEAN})",
        f"sudo bash -lc {shlex.quote(CLEAN)}",
        f"./llama-server --version\n{CLEAN}",
        CLEAN.replace("MODELS=", "readonly MODELS=").replace("export ", "set -a\n"),
        '[Service]\nExecStart=numactl -N 1 -m 1 ./llama-server -m "/my models/a.gguf" -t 8 -ub 4 -fa 1 \\\n# why\n'
        "-c 8192 --jinja --temp -0.5 -ot exps=CPU --host 0.0.0.0 --port 9000\n"
        'Environment=CUDA_VISIBLE_DEVICES=1 "GGML_X=1"',
    ],
)
def test_a_command_as_people_paste_it(read, text):
    assert replace(read(text), notes=[]) == read(CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        'a "b $X c" $X$X d\\ e',
        "a ${E:-z}${U-'y'} \"$E\" $E '$X' \\$X",
        'a "q\\"\\\\ \\$ \\n" ~/x x~ "~" #c',
        "a b#c -x=$X",
        "a P=~/b:~/c",
        "a $((32 * 1024)) \"$((N*2-1+3))\" $(($N / 2)) $(( $(nproc) - 1 )) `nproc` `# b` $'c d'",
        "a 'it\u2019s \u201cso\u201d' \"\u2018b\"",
    ],
)
def test_words_are_split_as_bash_splits_them(text):
    variables = {"X": "1 2", "E": "", "HOME": "/h", "N": "7"}
    printed = subprocess.check_output(["/bin/bash", "-c", f"printf '%s\\0' {text}"], env=variables, text=True)
    assert [command.words for command in commands_in(text, variables)] == [printed.split("\0")[:-1]]


@pytest.mark.parametrize(
    "script",
    [
        'A=(\n -a "b c" # why\n --temp 1\n)\nE=()\nA+=(--jinja "${E[@]}")\nB=("${A[@]}")\n@ "${B[@]}" "${E[@]}"',
        'A="-a b"; A+=" --temp 1"; T=(--jinja); @ $A ${T[@]}',
        "declare A=1; (A=2; cd /); cd /usr; @ -a $A$PWD$(pwd)",
    ],
)
def test_a_script_gives_the_arguments_that_bash_gives(read, script):
    printed = subprocess.check_output(["/bin/bash", "-c", script.replace("@ ", "printf '%s\\0' ")], text=True)
    options = read(script.replace("@ ", "llama-server ")).command.options
    assert [word for option in options for word in option] == ["--alias", *printed.split("\0")[1:-1]]


def test_a_pattern_names_the_model(read, tmp_path):
    write(model := tmp_path / "snapshots/abc/m-00001-of-00002.gguf")
    assert read("llama-server -m snapshots/*/m-00001-of-*.gguf").model == str(model)


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.text("a $`'\"\\#;&|>~{}=-", max_size=8), min_size=1, max_size=4))
def test_quoted_words_come_back(words):
    assert [command.words for command in commands_in(shlex.join(["x", *words]), {})] == [["x", *words]]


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
    assert started(pasted).endswith(f"--model  {flags}")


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
        ("./llama-server -m <model> -c 8", "placeholder <model>"),
        ("A=(-c 8\n./llama-server", "never closed"),
        ("./llama-server -c $((2**13))", "not done"),
        ("./llama-server -a $'a\\tb'", "not done"),
        ("tmux new -d './llama-server -c 8'", "through 'tmux'"),
        ('export A=\'llama-server -h; sh -c "$A"\'; sh -c "$A"', "through 'sh'"),
        pytest.param("A=a;" + "A=$A$A;" * 60, "grows past", id="doubling"),
        pytest.param("(" * 99, "brackets are over", id="nested"),
        ("touch ran; ls", "does not start llama-server"),
        ("docker run image ./llama-server", "through 'docker'"),
        ("./llama-server -t many", "threads cannot be 'many'"),
        ("numactl -N 5 ./llama-server", "node 5"),
        ("numactl -C +0-16 ./llama-server", "counts past the 16"),
        ("numactl -i 0 -m 1 ./llama-server", "takes one"),
        ("numactl -m netdev:eth0 ./llama-server", "needs the node's number"),
        ("./llama-server -m my model.gguf", "'model.gguf' where a flag should be"),
        ("./llama-server -t 4 5", "'5' where a flag should be"),
        ("./llama-server -cmoe 3", "'3' where a flag should be"),
        ("./llama-server --port 80 80", "'80' where a flag should be"),
        ("./llama-server --api-key a b", "takes one value"),
        ("./llama-server --temp", "no value"),
        ("./llama-server --jinja stray", "refuses --jinja stray"),
        ("./llama-server --absent-flag 3", "refuses --absent-flag"),
        ("./llama-server -Cr 3", "not a range"),
        ("./llama-server -hf owner/repo:Q4_K_M", "owner/repo:Q4_K_M is not in llama.cpp's cache"),
        ("chrt -b 5 ./llama-server", "`chrt -b 5` is not permitted"),
        ("env -u 'a b' ./llama-server", "not the name of a variable"),
        ("/absent/llama-server", "Cannot run"),
        pytest.param("x" * 200_000, "longer than", id="huge"),
    ],
)
def test_a_bad_command_is_refused_and_nothing_in_it_runs(read, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "expected", "said"),
    [
        ("@ -t 4 -C 0xF0", "taskset -c 4-7 @ --threads 4 --cpu-mask 0xF0", "bound to CPUs 4-7"),
        ("@ -Cr 0-3", "taskset -c 0-3 @ --cpu-range 0-3", "bound to CPUs 0-3"),
        ("@ -Cr 14- -Crb 0\u20131", "taskset -c 0-1,14-15 @ --cpu-range 14- --cpu-range-batch 0-1", "EN DASH"),
        ("@ -c 8192 -Cb 0xFF", "@ --ctx-size 8192 --cpu-mask-batch 0xFF", ""),
        ("@ -C 0x30000", "@ --cpu-mask 0x30000", "CPUs 16-17 in them may not be used"),
        ("@ \u2013c 8192", "@ --ctx-size 8192", "EN DASH"),
        ("@ \u2014ctx\u2011size 8192", "@ --ctx-size 8192", "EM DASH"),
        ("@ \u2212\u2212jinja --temp \u22121", "@ --jinja --temp -1", "MINUS SIGN"),
        ("@ -a \u2013a\u2013b", "@ --alias \u2013a\u2013b", ""),
        ("numactl \u2013membind=1 \u2013C 0\u20133 @", "numactl --physcpubind=0-3 --membind=1 @", "EN DASH"),
        ("@ -ot a=CUDA0 -cmoe --jinja", "@ --override-tensor a=CUDA0 --cpu-moe --jinja", ""),
        ("@ -ncmoe 3 -ot a=CUDA0 -t 2", "@ --n-cpu-moe 3 --override-tensor a=CUDA0 --threads 2", ""),
        ("@ -cmoe -t 2 -ot a=B -ncmoe 3", "@ --cpu-moe --threads 2 --override-tensor a=B --n-cpu-moe 3", ""),
        ("@ -t 2 -t 3", "@ --threads 3", "--threads 2 is overruled"),
        ("@ --no-mmap", "@ --load-mode none", "no --no-mmap, so it gets --load-mode none"),
        ("@ --mlock --no-mmap", "@ --load-mode mlock", "--load-mode mlock"),
        ("@ -fa -c 9", "@ --flash-attn on --ctx-size 9", "takes a value in this build"),
        ("@ -amb 512", "@ -amb 512", "does not offer -amb"),
        ("nice -n 5 @", "nice -n 5 @", ""),
        ("nice -5 ionice -c2 -n 7 chrt --idle 0 @", "nice -5 ionice -c2 -n 7 chrt --idle 0 @", ""),
        ("chrt -b 0 taskset 0x3 @", "taskset -c 0-1 chrt -b 0 @", ""),
        ("sudo -u llm @", "@", "the present user"),
        ("sudo --preserve-env=A -Eu llama-server -- @", "@", "the present user"),
        ("taskset -ac 0-3 @", "taskset -c 0-3 @", ""),
        ("taskset --cpu-list 14-19 @", "taskset -c 14-15 @", "CPUs 16-19"),
        ("numactl -C +0-3 @", "taskset -c 0-3 @", ""),
        ("taskset -c 4-7 numactl -C '!+0' @", "taskset -c 5-7 @", ""),
        (
            "numactl --cpunodebind=0 --membind=0 --balancing @",
            "numactl --balancing --physcpubind=0-3,8-11 --membind=0 @",
            "",
        ),
        ("numactl --preferred-many=0,1 @", "numactl --preferred-many=0-1 @", ""),
        ("numactl -w all @", "numactl --weighted-interleave=0-1 @", ""),
        ("numactl -N '!0' -m same @", "numactl --physcpubind=4-7,12-15 --membind=1 @", ""),
        ("chmod +x llama-server\n@", "@", "'chmod' is not run"),
        ("@\necho done", "@", "'echo' is not run"),
        ("@ > out.log 2>&1", "@", "'out.log' is not kept"),
        ("@ -ot blk.(0|1).ffn=CPU -c 9", "@ --override-tensor blk.(0|1).ffn=CPU --ctx-size 9", ""),
        ("C=8; [ -n x ] && C=9; @ -c $C", "@ --ctx-size 9", "'C' is followed, whatever its condition"),
        ("cmd: @ --port ${PORT}", "@", "The port has no value"),
        ("Nice=5\nExecStart=@\nRestart=always", "@", "not kept: Nice, Restart"),
        ("@ --api-key $(cat key)", "@", ""),
        ("runuser -u llm -- screen -dmS llm @", "@", "screen is not kept"),
        ("timeout -k 5 1h @", "@", "timeout is not kept"),
    ],
)
def test_every_word_is_kept_or_accounted_for(read, text, expected, said):
    """@ stands for the server and its model."""
    pasted = read(text.replace("@", "llama-server -m m.gguf"))
    assert started(pasted) == expected.replace("@", "llama-server --model m.gguf")
    assert said in " ".join(pasted.notes) and bool(said) == bool(pasted.notes)


@pytest.mark.parametrize(
    "prefix",
    [
        *(
            f"taskset {words}"
            for words in ("-ac 1", "-c -a 0-9:2", "--cpu-list -- 1", "--cpu 1", "2", "0x3", "0,00000002")
        ),
        *(
            f"numactl {words}"
            for words in ("-C +1", "-C!0", "-C !+1", "--phys=all", "-aC 1", "-N +0", "-lC0", "-C 1 -N 0")
        ),
        "taskset -c 1 numactl -C +0",
    ],
)
def test_cpus_are_those_that_the_real_program_gives(prefix):
    words = prefix.split()
    if not {0, 1} <= os.sched_getaffinity(0) or ("numactl" in words and not shutil.which("numactl")):
        pytest.skip("needs CPUs 0 and 1, and numactl")
    given = subprocess.check_output([*words, "grep", "Cpus_allowed_list", "/proc/self/status"], text=True)
    read, _ = read_prefix(words, Prefix(Path()), read_topology())
    assert read.binding.cpus == parse_ids(given.split()[-1])


def test_a_priority_that_nice_only_warns_of_is_named(read, tmp_path, monkeypatch):
    install_program(monkeypatch, tmp_path, "nice", "echo 'nice: cannot set niceness: Permission denied' >&2")
    with pytest.raises(InputError, match="cannot set niceness"):
        read("nice -n -20 llama-server")


def test_llama_serve(read):
    assert started(read("llama serve -m m.gguf -c 8192")) == "llama serve --model m.gguf --ctx-size 8192"


def test_the_variables_that_a_server_gets(read):
    os.environ |= {"DISPLAY": ":0", "OTHER": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "GGML_A": "1", "GGML_B": "1"}

    def variables(text):
        pasted = read(text)
        return start_of(pasted.command, pasted.settings, "").environment_over(os.environ)

    given = variables("unset GGML_A; LD_LIBRARY_PATH=/lib:$LD_LIBRARY_PATH env -u DISPLAY llama-server")
    assert not {"DISPLAY", "GGML_A"} & given.keys()
    assert (given["OTHER"], given["GGML_B"], given["LD_LIBRARY_PATH"]) == ("1", "1", "/lib:")
    assert variables("A=1 env -i B=2 llama-server").keys() == {"PATH", "B", "XDG_CONFIG_HOME"}
    assert read("llama-server").command.environment["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    os.environ |= {"SLURM_JOB_ID": "1", "CUDA_VISIBLE_DEVICES": "0"}
    assert variables("CUDA_VISIBLE_DEVICES=2,3 llama-server")["CUDA_VISIBLE_DEVICES"] == "0"


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [("new", "--no-jinja --cpu-moe --threads 2"), ("old", "--threads 7")],  # ik_llama.cpp reads its variables last
)
def test_variables_that_stand_for_flags_become_flags(read, dialect, expected):
    os.environ |= {"LLAMA_ARG_THREADS": "7", "LLAMA_ARG_HOST": "0.0.0.0"}
    if dialect == "new":
        os.environ |= {"LLAMA_ARG_NO_JINJA": "1", "LLAMA_ARG_CPU_MOE": "true"}
    pasted = read("llama-server -m m -t 2 --host 127.0.0.1", dialect)
    assert started(pasted) == f"llama-server --model m {expected}"
    assert (pasted.command.environment, pasted.command.host) == ({}, "127.0.0.1")
    assert "LLAMA_ARG_THREADS" in pasted.notes[0]


def test_config_files_become_flags(read, tmp_path):
    write(tmp_path / "system.ini", "ubatch-size = 8\nc = 1")
    write(
        tmp_path / ".config/llama.cpp/config.ini", "[*]\nc = 99 ; mine\njinja = off\nof-another-program = 1\n[m]\nt = 5"
    )
    pasted = read("llama-server -m m")
    assert started(pasted) == "llama-server --model m --ubatch-size 8 --no-jinja --ctx-size 99"
    assert "config.ini gives --no-jinja, --ctx-size" in " ".join(pasted.notes)
    assert not Path(start_of(pasted.command, pasted.settings, "").environment["XDG_CONFIG_HOME"]).exists()
    assert started(read("llama-server -m m", "old")) == "llama-server --model m"


def test_a_model_of_a_router_is_chosen(read, tmp_path):
    one = (
        "version = 1\n[*]\nc = 9\nt = 1\n[one]\nmodel = a.gguf\not = x=CUDA0\ncpu-moe = true\nload-on-startup = true\n"
    )
    write(tmp_path / "p.ini", one)
    text = "llama-server --models-preset p.ini --models-max 1 -t 4"
    expected = "llama-server --model a.gguf --alias one --ctx-size 9 --cpu-moe --override-tensor x=CUDA0 --threads 4"
    assert started(read(text)) == expected
    write(tmp_path / "p.ini", one + "[two]\nLLAMA_ARG_JINJA = 1\nm = b.gguf")
    with pytest.raises(InputError, match=r"models one, two\. Choose one by its name"):
        read(text)
    assert (
        started(read(text, model="two")) == "llama-server --model b.gguf --jinja --alias two --ctx-size 9 --threads 4"
    )
    write(tmp_path / "a.gguf")
    assert started(read(text, model="a.gguf")) == expected


def test_a_download_is_found_in_llama_cpps_cache(read, tmp_path):
    repository = tmp_path / "hf/hub/models--owner--repo"
    write(repository / "refs/main", "f" * 40)
    write(repository / "snapshots" / ("0" * 40) / "old-Q4_K_M.gguf")
    shards = ["Q4_K_M/m-Q4_K_M-00001-of-00002.gguf", "Q4_K_M/m-Q4_K_M-00002-of-00002.gguf"]
    for name in ("a-mmproj-F16.gguf", "m-BF16.gguf", "m-F16.gguf", *shards):
        write(repository / "snapshots" / ("f" * 40) / name)
    for flags, name in {
        "": shards[0],
        ":q4_k_m": shards[0],
        ":F16": "m-F16.gguf",
        " -hff m-BF16.gguf": "m-BF16.gguf",
    }.items():
        pasted = read(f"HF_HOME=~/hf llama-server -hf owner/repo{flags}")
        assert pasted.model.endswith(f"{'f' * 40}/{name}") and "a-mmproj" in pasted.command.value_of("--mmproj")
    write(flat := tmp_path / ".cache/llama.cpp/owner_repo_m-Q8_0.gguf")
    assert read("llama-server -hf owner/repo").model == str(flat)


def test_a_draft_or_projector_to_fetch_is_found_in_the_cache_and_a_built_in_model_is_refused(read, tmp_path):
    repository = tmp_path / ".cache/huggingface/hub/models--owner--repo"
    write(repository / "refs/main", "f")
    write(repository / "snapshots/f/d-Q8_0.gguf")
    write(tmp_path / ".cache/llama.cpp/eyes.gguf")

    def kept(flags):
        return [
            Path(word).name for option in read(f"llama-server {flags}", "levers").command.options for word in option
        ]

    assert kept("-hfd owner/repo") == ["--model-draft", "d-Q8_0.gguf"]
    write(repository / "snapshots/f/mtp-d-Q8_0.gguf")
    assert kept("-hfd owner/repo") == ["--model-draft", "mtp-d-Q8_0.gguf", "--spec-type", "draft-mtp"]
    assert kept("--spec-draft-hf owner/repo -md d-Q8_0.gguf") == ["--model-draft", "d-Q8_0.gguf"]
    assert kept("-mmu http://127.0.0.1:1/eyes.gguf?x=1") == ["--mmproj", "eyes.gguf"]
    with pytest.raises(InputError, match="owner/other is not in llama"):
        kept("-hfd owner/other")
    with pytest.raises(InputError, match="--big-default would fetch a model"):
        kept("--big-default")


def test_gpus_of_a_build_that_cannot_list_them(tmp_path, monkeypatch):
    log = "llama_model_load_from_file: using device CUDA0 - 23000 MiB free"
    command = LlamaCommand(program=str(fake_server(tmp_path, "old", log)))
    assert [device.free_bytes for device in probe(command).devices] == [23000 * 2**20]
    driver = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": int,
        "DeviceGetUUID": "GPU-{}abc".format,
        "DeviceGetName": "card {}".format,
        "DeviceGetMemoryInfo": lambda index: SimpleNamespace(free=index),
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    fake_server(tmp_path, "old")
    command.environment = {"CUDA_VISIBLE_DEVICES": "2,GPU-0a,-1,1"}
    assert [device.label for device in probe(command).devices] == ["card 2", "card 0"]


@pytest.mark.skipif(not FLAG_LISTS.exists(), reason="no lists of real builds' flags: see docs/development.md")
def test_every_spelling_is_a_real_builds():
    flags = parse_flags((FLAG_LISTS / "flags-f5e6915.txt").read_text())
    assert all(flags[spelling].takes_value for spellings in SPELLINGS.values() for spelling in spellings)
    old = parse_flags((FLAG_LISTS / "flags-b9222.txt").read_text())
    assert [old[flag].name for flag in ("--mmap", "--no-mmap", "-dio", "-nkvo")] == [
        *("--mmap", "--no-mmap", "--direct-io", "--no-kv-offload")
    ]
