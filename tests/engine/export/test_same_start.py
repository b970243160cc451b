"""Every launcher is run against a stand-in that records how it was started, and compared with a trial."""

import configparser
import os
import re
import resource
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from rigtune.engine.export import FORMATS
from rigtune.engine.machine.allocation import Allocation
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.tuning.llama.build import probe
from rigtune.engine.tuning.llama.pasted import read_pasted
from rigtune.engine.tuning.llama.running.server import Server
from rigtune.engine.tuning.llama.start import start_of
from rigtune.engine.tuning.store.profile import MachineIdentity, ModelIdentity, Profile, profile_text, read_profile
from support.commands import free_port, wait_until
from support.llama import fake_server, starts_in
from support.machines import install_program

AWKWARD = """=a b'c"d$HOME %h `e` \\ é"""
ADDRESS_AND_KEYS = ("--host", "--port", "--api-key", "--api-key-file")
OF_THE_STARTER = ("PWD", "OLDPWD", "SHLVL", "_", "LLAMA_API_KEY", "SLURM_JOB_ID")
STRAYS = {"LLAMA_ARG_HOST": "127.0.0.2", "LLAMA_ARG_UBATCH": "1", "OMP_NUM_THREADS": "9", "DISPLAY": ":0"}


def systemd_words(line, variables):
    """As systemd.service(5) and systemd.syntax(7) say. `test_formats` has systemd itself read a unit."""
    words = []
    for quoted, bare in re.findall(r'"((?:[^"\\]|\\.)*)"|(\S+)', line):
        word = re.sub(r"\\(.)", r"\1", quoted).replace("%%", "%") or bare
        if variables is not None:
            word = re.sub(r"\$\$|\$\{(\w+)}", lambda match: variables[match[1]] if match[1] else "$", word)
        words.append(word)
    return words


def run_unit(text, variables):
    entries = [line.split("=", 1) for line in text.splitlines() if re.match(r"\w+=", line)]
    named = dict(entries)
    variables = variables | dict(systemd_words(v, None)[0].split("=", 1) for k, v in entries if k == "Environment")
    for line in (value for key, value in entries if key == "ExecStartPre"):
        subprocess.run(systemd_words(line, variables), env=variables, check=True)
    most = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    server = subprocess.Popen(
        systemd_words(named["ExecStart"], variables),
        env=variables,
        cwd=named["WorkingDirectory"].replace("%%", "%") if "WorkingDirectory" in named else None,
        preexec_fn=lambda: named["LimitMEMLOCK"] and resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most)),
    )
    if "ExecStartPost" in named:
        subprocess.run(systemd_words(named["ExecStartPost"].removeprefix("-"), variables), env=variables, timeout=60)
    return server


def launch(name, profile, folder, **more):
    text = FORMATS["sh" if name == "bash" else name][0](profile)
    variables = os.environ | STRAYS | {"SLURM_JOB_ID": "7"} | more
    if name == "systemd":
        return run_unit(text, variables)
    if name == "llama-swap":
        (entry,) = yaml.safe_load(text.replace("${PORT}", str(free_port())))["models"].values()
        variables |= dict(assignment.split("=", 1) for assignment in entry["env"])
        return subprocess.Popen(shlex.split(entry["cmd"]), env=variables)
    with (folder / "output").open("w") as output:
        shell = "bash" if name == "bash" else "sh"
        return subprocess.Popen([shell, "-c", text], env=variables, cwd=folder, stdout=output, stderr=output)


def comparable(start):
    arguments = list(start["arguments"])
    for flag in ADDRESS_AND_KEYS:
        if flag in arguments:
            del arguments[arguments.index(flag) : arguments.index(flag) + 2]
    environment = {name: value for name, value in start["environment"].items() if name not in OF_THE_STARTER}
    return start | {"arguments": arguments, "environment": environment, "pid": None, "victim": None}


def trial_of(profile, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in STRAYS.items():
            patch.setenv(name, value)
        server = Server(profile.llama, probe(profile.llama), Path(profile.model.path), profile.settings)
    server.wait_until_ready(time.monotonic() + 60)
    server.close()
    return starts_in(Path(profile.llama.program).parent)[-1]


@pytest.fixture
def pasted(tmp_path, monkeypatch):
    """Returns the profile of a command, as it is read back from its file."""
    install_program(monkeypatch, tmp_path, "hostname", "echo 127.0.0.1")
    folder = tmp_path / AWKWARD
    fake_server(folder)
    (folder / "m.gguf").touch()

    def pasted(prefix, flags):
        text = f"cd {shlex.quote(str(folder))}; {prefix} ./llama-server -m m.gguf --port {free_port()} {flags}"
        with monkeypatch.context() as patch:  # launchers start from another shell, which lacks these
            patch.setenv("LD_LIBRARY_PATH", "/opt/cuda/lib")
            patch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
            read = read_pasted(text, None, read_topology())
        model = ModelIdentity("M", "0", read.model)
        profile = Profile(backend="llama.cpp", settings=read.settings, llama=read.command, model=model)
        (tmp_path / "p.toml").write_text(profile_text(profile))
        return read_profile(tmp_path / "p.toml")

    limits = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, limits[1]))
    yield pasted
    resource.setrlimit(resource.RLIMIT_MEMLOCK, limits)


@pytest.mark.parametrize("name", ["sh", "bash", "systemd", "llama-swap", "sbatch"])
def test_a_launcher_starts_the_server_of_the_trial_and_warms_it_up(pasted, name, tmp_path, monkeypatch):
    prefix = f"GGML_X={shlex.quote(AWKWARD)} env -u DISPLAY nice -n 3 chrt -b 0"
    if name != "sbatch":  # which chooses its own
        prefix += f" taskset -c {max(os.sched_getaffinity(0))}"
    if shutil.which("numactl") and Path("/proc/self/numa_maps").exists():
        prefix += " numactl --membind=+0 --balancing"
    profile = pasted(prefix, f"-ot a=CUDA0 -cmoe -a {shlex.quote(AWKWARD)} -t 3 --mlock --api-key sesame")
    profile.evict = True
    trial = trial_of(profile, monkeypatch)
    assert comparable(trial)["arguments"][2:] == [
        *("--override-tensor", "a=CUDA0", "--cpu-moe", "--alias", AWKWARD),
        *("--threads", "3", "--load-mode", "mmap+mlock"),
    ]
    assert (
        not STRAYS.keys() & trial["environment"].keys() and trial["environment"]["LD_LIBRARY_PATH"] == "/opt/cuda/lib"
    )
    assert trial["priority"] == [min(os.nice(0) + 3, 19), os.SCHED_BATCH] and trial["locked_bytes"] != 4096

    with launch(name, profile, tmp_path, LLAMA_API_KEY="se same") as server:
        try:
            wait_until((tmp_path / AWKWARD / "requests.jsonl").exists, 30)  # which only a request with the key writes
        finally:
            server.terminate()
    _, launched = starts_in(tmp_path / AWKWARD)
    assert comparable(launched) == comparable(trial)
    assert ("se same" in launched["arguments"]) == (name != "sbatch")


def test_an_empty_environment_is_as_empty_in_a_launcher(pasted, tmp_path, monkeypatch):
    profile = pasted("env -i ONLY=1", "")
    trial = comparable(trial_of(profile, monkeypatch))
    profile.llama.options = [["--exit"]]
    assert launch("sh", profile, tmp_path).wait() == 0
    launched = comparable(starts_in(tmp_path / AWKWARD)[-1])
    assert launched["environment"] == trial["environment"] and "HOME" not in trial["environment"]


@pytest.mark.parametrize("name", ["sh", "llama-swap"])
def test_a_launcher_does_not_start_without_its_key(pasted, name, tmp_path):
    assert launch(name, pasted("", "--api-key sesame --exit"), tmp_path).wait() != 0
    assert not (tmp_path / AWKWARD / "starts.jsonl").exists()


def test_an_exported_script_can_be_pasted_to_tune_again(pasted):
    profile = pasted("env -u DISPLAY nice", "-ot a=CUDA0 -cmoe -t 3 --mlock --api-key sesame")
    again = read_pasted(FORMATS["sh"][0](profile), None, read_topology())
    path = profile.model.path
    assert start_of(again.command, again.settings, again.model) == start_of(profile.llama, profile.settings, path)


def test_a_released_profile_is_exported_as_its_trials_ran(tmp_path, monkeypatch):
    (tmp_path / "p.toml").write_text(
        f"""format = 1
        backend = "llama.cpp"
        settings = {{cpu_moe = 999, threads = 2}}
        llama = {{program = "{fake_server(tmp_path)}", options = [["--override-tensor", "a=CUDA0"], ["--exit"]]}}
        model = {{name = "M", fingerprint = "0", path = "/m.gguf"}}"""
    )
    assert launch("sh", read_profile(tmp_path / "p.toml"), tmp_path).wait() == 0
    arguments = comparable(starts_in(tmp_path)[0])["arguments"]
    assert " ".join(arguments) == "--model /m.gguf --override-tensor a=CUDA0 --exit --threads 2 --cpu-moe"


@pytest.mark.parametrize(
    "flags", ["-ot 1.ffn=CUDA0 -cmoe", "-cmoe -ot 1.ffn=CUDA0", "-ot 1.ffn=CUDA0 -ncmoe 2 -ot up=B"]
)
def test_a_preset_places_tensors_as_the_trial_did(pasted, flags, monkeypatch):
    profile = pasted("", f"{flags} -t 2")
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(FORMATS["llama-preset"][0](profile))
    routed = [word for key, value in sorted(parser["M"].items()) for word in (f"--{key}", value) if word != "true"]
    tensors = [f"blk.{layer}.ffn_{part}.weight" for layer in (0, 1, 2, 20) for part in ("up_exps", "norm")]

    def layout(arguments):
        rules = []
        for flag, value in zip(arguments, [*arguments[1:], ""], strict=True):
            if flag == "--override-tensor":
                rules += [rule.split("=") for rule in value.split(",")]
            elif flag == "--cpu-moe":
                rules.append(("_exps", "CPU"))
            elif flag == "--n-cpu-moe":
                rules += [(rf"blk\.{layer}\..*_exps", "CPU") for layer in range(int(value))]
        return [next((place for pattern, place in rules if re.search(pattern, name)), None) for name in tensors]

    assert layout(routed) == layout(trial_of(profile, monkeypatch)["arguments"])
    assert (parser["M"]["threads"], parser["M"]["model"]) == ("2", profile.model.path)


def test_a_job_keeps_its_own_cpus_and_gpus_and_checks_its_key(pasted, tmp_path, monkeypatch):
    install_program(monkeypatch, tmp_path, "module", 'echo "loaded $2"')
    profile = pasted(f"CUDA_VISIBLE_DEVICES=2,3 taskset -c {max(os.sched_getaffinity(0))}", "-ngl 99")
    profile.machine = MachineIdentity("", "", Allocation(cpus=4, memory_mib=9, partition="big", modules=["cuda/12"]))
    text = FORMATS["sbatch"][0](profile)
    for request in ("cpus-per-task=4", "mem=9M", "partition=big", "gpus-per-node=2"):
        assert f"#SBATCH --{request}\n" in text
    with launch("sbatch", profile, tmp_path, CUDA_VISIBLE_DEVICES="0,1", SLURM_SUBMIT_HOST="front") as job:
        try:
            wait_until(lambda: "without the key was refused" in (tmp_path / "output").read_text(), 30)
        finally:
            job.terminate()
    (start,) = starts_in(tmp_path / AWKWARD)
    said = (tmp_path / "output").read_text()
    key_file = tmp_path / "rigtune-7.key"
    assert start["arguments"][-6:-4] == ["--api-key-file", str(key_file)] and key_file.stat().st_mode & 0o777 == 0o600
    assert "loaded cuda/12" in said and f"-L 8080:127.0.0.1:{start['arguments'][-1]} " in said and "@front" in said
    assert key_file.read_text().strip() not in said + str(start["arguments"])
    assert start["environment"]["CUDA_VISIBLE_DEVICES"] == "0,1" and len(start["cpus"]) == 1
    assert not Path(f"/proc/{start['pid']}").exists()


def test_a_job_ends_if_its_server_takes_no_key(pasted, tmp_path):
    assert launch("sbatch", pasted("", "-a open"), tmp_path).wait(30) == 1
    assert "was not refused" in (tmp_path / "output").read_text()
