"""The commands on emulated GPUs, and the self-test."""

import json
import subprocess
from pathlib import Path

import pytest

from rigtune.engine.checking import readings, self_test
from rigtune.engine.model.file import open_model
from rigtune.engine.telemetry.readings import DimmReading, MachineSample, Traffic
from support.commands import RIGTUNE, events_in_process
from support.gpus import GIB, emulating
from support.variants import model_file

WRAPPER = Path(__file__).parents[1] / "with-emulated-gpus"


def result_with_gpus(count, *arguments):
    done = subprocess.run(
        [WRAPPER, str(count), *RIGTUNE, *map(str, arguments), "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_a_breakdown_shows_gpu_time_waiting_and_traffic():
    with emulating(GIB, GIB):
        flags = ["--gpu-layers", "all", "--stream-from", 16, "--threads", 1, "-p", 20, "-n", 4, "-r", 1, "--breakdown"]
        result = events_in_process("bench", model_file("gpt-oss"), *flags)[-1]
    work = result["gpu_work"]
    assert 0 < work["gpu_busy_share"] <= 1 and 0 < work["gpu_wait_share"] <= 1 and work["pcie_bytes_per_s"] > 0
    assert [held["bus_id"] for held in work["holdings"]] == ["0000:ab:00.0", "0000:ac:00.0"]
    on_cpu = {cost["name"]: cost for cost in result["breakdown"]["decode"]}
    assert on_cpu["GPU wait"]["waiting_seconds"] > 0 and "expert down" in on_cpu and "attention" not in on_cpu
    on_gpus = {cost["name"]: cost for cost in result["gpu_breakdown"]["decode"]}
    assert on_gpus["GPU 0: attention"]["busy_seconds"] > 0 and on_gpus["GPU 1: waiting"]["waiting_seconds"] > 0
    assert "GPU 1: streaming experts" in [cost["name"] for cost in result["gpu_breakdown"]["prompt"]]


def test_the_self_test_passes_what_there_is_and_says_why_not_the_rest(chat_model, known_ceiling, monkeypatch, tmp_path):
    monkeypatch.setattr(self_test, "find_model", lambda name, report: open_model(chat_model))
    monkeypatch.setattr(readings, "check_counters_and_sensors", lambda topology, unlock: [])
    with emulating(GIB):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        result = events_in_process("check", "--out", tmp_path / "report.txt")[-1]
    checks = {check["id"]: check for check in result["checks"]}
    assert checks["threads"]["status"] == checks["placement-first-touch"]["status"] == "passed"
    assert checks["gpus"]["status"] == "unavailable" and "NO_DEVICE" in checks["gpus"]["evidence"]
    assert checks["threads"]["evidence"] in (tmp_path / "report.txt").read_text()


@pytest.mark.parametrize(("counted", "status"), [(50e9, "passed"), (25e9, "failed"), (100e9, "failed")])
def test_counters_must_show_the_traffic_that_is_known(counted, status):
    traffic = [Traffic("socket", socket, counted / 2, "measured: counters") for socket in range(2)]
    sample = MachineSample(time=0, bandwidth=traffic)
    assert readings._check_counters(sample, 48e9).status == status


@pytest.mark.parametrize(("celsius", "status"), [(61, "passed"), (0, "failed"), (255, "failed"), (None, "unavailable")])
def test_a_dimm_sensor_must_be_plausible(celsius, status):
    assert readings._check_dimms(MachineSample(time=0, dimms=[DimmReading("A1", celsius)])).status == status


@pytest.mark.exhaustive
def test_the_whole_self_test_passes_on_an_emulated_gpu(tmp_path):
    checks = result_with_gpus(1, "check", "--out", tmp_path / "report.txt")["checks"]
    on_the_gpu = [check for check in checks if check["id"].startswith(("gpu-0", "the-model"))]
    assert len(on_the_gpu) > 40 and {check["status"] for check in on_the_gpu} == {"passed"}


@pytest.mark.exhaustive
def test_a_tune_tries_the_gpus(chat_model, known_ceiling):
    pins = ["--pin", "threads=1", "--pin", "batch_threads=1", "--pin", "huge_pages=on", "--pin", "speculate=off"]
    result = result_with_gpus(2, "tune", chat_model, "-p", 16, "-n", 4, "--budget", "60s", *pins)
    on_gpus = [trial for trial in result["trials"] if trial["settings"]["gpu_layers"] != "0"]
    assert on_gpus and not any(trial["error"] for trial in on_gpus)
