"""Jobs on a one-node cluster of this machine, which listens on loopback alone."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import urllib.request
from contextlib import ExitStack, suppress

import pytest

from rigtune.engine.export.slurm import serving_job
from rigtune.engine.machine.allocation import Allocation
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.store.profile import MachineIdentity, ModelIdentity, Profile, read_profile
from support.commands import free_port, result_of, wait_until
from support.llama import REAL_SERVER, needs_real_server
from support.machines import install_program

pytestmark = [pytest.mark.system, pytest.mark.skipif(not shutil.which("slurmd"), reason="slurm-wlm is not installed")]


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    name, settings = socket.gethostname().partition(".")[0], {"ClusterName": "test", "SlurmUser": "root"}
    settings |= {"SlurmctldHost": f"{name}(127.0.0.1)", "SlurmctldPort": free_port(), "SlurmdPort": free_port()}
    settings |= {"AuthType": "auth/none", "CredType": "cred/none", "ProctrackType": "proctrack/linuxproc"}
    settings |= {"TaskPlugin": "task/affinity", "SelectType": "select/cons_tres", "SelectTypeParameters": "CR_CPU"}
    settings |= {"CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny", "SlurmdParameters": "config_overrides"}
    settings |= {
        key: tmp_path / key for key in ("StateSaveLocation", "SlurmdSpoolDir", "SlurmctldPidFile", "SlurmdPidFile")
    }
    settings |= {"NodeName": f"{name} NodeAddr=127.0.0.1 CPUs={os.cpu_count()}", "PartitionName": "lab Nodes=ALL"}
    (tmp_path / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.chdir(tmp_path)
    install_program(monkeypatch, tmp_path, "hostname", "echo 127.0.0.1")
    with ExitStack() as stack:
        for daemon in ("slurmctld", "slurmd"):
            stack.callback(stack.enter_context(subprocess.Popen([daemon, "-D"])).terminate)
        wait_until(lambda: output_of("sinfo", "-ho", "%T") == "idle")
        yield
        output_of("scancel", "--user=root")
        wait_until(lambda: not output_of("squeue", "-h"))


def submit(script):
    return subprocess.check_output(["sbatch", "--parsable", script], text=True).strip()


def test_a_job_tunes_and_its_export_serves_through_a_tunnel(cluster, sshd, chat_model, tmp_path, monkeypatch):
    flags = ["--partition", "lab", "--account", "ours", "--slurm", "cpus-per-task=1", "-p", 64, "-n", 8]
    result_of("tune", chat_model, "--sbatch", *flags, "--pin", "huge_pages", "--budget", "2m", "--out", "tune.sh")
    job = submit("tune.sh")
    wait_until(lambda: not output_of("squeue", "-h"), 300)
    profile = tmp_path / f"rigtune-{job}.toml"
    assert profile.exists(), (tmp_path / f"slurm-{job}.out").read_text()
    assert read_profile(profile).settings.threads == 1
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "at home"))
    for _ in range(2):
        (run,) = result_of("history", "--import", profile)["runs"]
    result_of("export", "--run", run["id"], "--format", "sbatch", "--out", "serve.sh")

    job, port = submit("serve.sh"), free_port()
    log, key = tmp_path / f"slurm-{job}.out", tmp_path / f"rigtune-{job}.key"
    wait_until(lambda: log.exists() and "Serving at" in log.read_text(), 120)
    assert output_of("squeue", "-ho", "%C %P %a") == "1 lab ours" and key.stat().st_mode & 0o777 == 0o600
    assert key.read_text().strip() not in log.read_text()
    wait_until(lambda: "A request without the key was refused." in log.read_text())
    tunnel = shlex.split(re.search(r"run: (ssh .*)", log.read_text())[1].replace("8080:", f"{port}:"))

    def answer():
        headers = {"Authorization": f"Bearer {key.read_text().strip()}"}
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/v1/completions", b'{"prompt":"a","max_tokens":2}', headers
        )
        with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    with subprocess.Popen(tunnel) as ssh:
        try:
            assert wait_until(answer)["object"] == "text_completion"
        finally:
            ssh.terminate()


@needs_real_server
def test_the_job_of_a_llama_server_checks_its_key(cluster, chat_model, tmp_path):
    profile = Profile(
        backend="llama.cpp",
        settings={"threads": 1, "context": 256},
        llama=LlamaCommand(program=REAL_SERVER),
        model=ModelIdentity("chat", "0", str(chat_model)),
        machine=MachineIdentity("", "0", Allocation(cpus=1, partition="lab")),
    )
    (tmp_path / "serve.sh").write_text(serving_job(profile))
    log = tmp_path / f"slurm-{submit('serve.sh')}.out"
    wait_until(lambda: log.exists() and "A request without the key" in log.read_text(), 120)
    assert "A request without the key was refused." in log.read_text()
    assert output_of("squeue", "-ho", "%T") == "RUNNING"


def test_the_warning_before_the_time_limit_leaves_a_result(cluster, chat_model, tmp_path):
    text = result_of("tune", chat_model, "--sbatch", "--partition", "lab", "-p", 2048, "-n", 512)["text"]
    (tmp_path / "tune.sh").write_text(text)
    job = submit("tune.sh")
    log = tmp_path / f"slurm-{job}.out"
    wait_until(lambda: log.exists() and re.search(r"^ +2 ", log.read_text(), re.MULTILINE), 120)
    output_of("scancel", "--batch", f"--signal={re.search('--signal=B:(.*)@', text)[1]}", job)
    wait_until(lambda: not output_of("squeue", "-h"))
    assert read_profile(tmp_path / f"rigtune-{job}.toml").measurements.verdict == "provisional"
