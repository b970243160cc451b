import csv
import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from rigtune.app.cli.bandwidth import command as bandwidth_command
from rigtune.app.cli.output import JsonOutput
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.telemetry.bandwidth import measurement, probe
from rigtune.engine.telemetry.readings import Bandwidth
from rigtune.engine.telemetry.records import Ceiling, Records
from support.commands import RIGTUNE, events_of, refusal_of, result_of, rigtune


def test_monitor_writes_samples_a_summary_and_a_csv_file(tmp_path):
    *events, result = events_of("monitor", "--seconds", 2, "--csv", tmp_path / "log.csv", "--pid", os.getpid())
    samples = [event for event in events if event["event"] == "sample"]
    assert samples and result["ended"] == "time"
    for panel in ("dimms", "bandwidth", "gpus"):
        assert samples[-1][panel] or samples[-1]["unavailable"][panel]["reason"]
    with (tmp_path / "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len({row["time"] for row in rows}) == len(samples) and {"cores", "process"} <= {r["panel"] for r in rows}
    assert "exists already" in refusal_of("monitor", "--csv", tmp_path / "log.csv")


def test_monitor_finds_the_embedded_engine_and_keeps_its_readings_when_it_ends(chat_model):
    bench = [*RIGTUNE, "bench", chat_model, "-p", "0", "-n", "2000", "-r", "1000"]
    with subprocess.Popen(bench, stderr=subprocess.DEVNULL) as engine:
        watch = [*RIGTUNE, "monitor", "--json", "--seconds", "5m", "--pid", str(engine.pid)]
        try:
            with subprocess.Popen(watch, stdout=subprocess.PIPE) as monitor:
                for event in map(json.loads, monitor.stdout):
                    if event.get("tokens"):
                        engine.kill()
        finally:
            engine.kill()
    assert (monitor.returncode, event["ended"]) == (0, "process-ended")
    most = {(row["panel"], row["name"]): row["maximum"] for row in event["summary"]}
    assert most["tokens", "decode"] > 0 and any(panel == "bandwidth" for panel, _ in most)


def test_monitor_takes_up_a_new_ceiling_before_its_next_sample():
    with subprocess.Popen([*RIGTUNE, "monitor", "--json"], stdout=subprocess.PIPE) as monitor:
        try:
            events = map(json.loads, monitor.stdout)
            assert next(events)["total_bytes_per_second"] is None
            Records(read_topology(), print).add(Ceiling(Bandwidth([], 21e9, 2)))
            recorded_at = time.time()
            while (event := next(events))["event"] != "limits":
                assert event["time"] < recorded_at
        finally:
            monitor.kill()
    assert event["total_bytes_per_second"] == 21e9


def test_a_terminal_gets_a_live_table_and_is_restored_after_ctrl_c():
    ours, theirs = pty.openpty()
    with subprocess.Popen([*RIGTUNE, "monitor"], stdout=theirs) as monitor:
        shown = b""
        while b"Cores of node" not in shown:
            shown += os.read(ours, 4096)
        monitor.send_signal(signal.SIGINT)
        while b"Average" not in shown.partition(b"\x1b[?1049l")[2]:
            shown += os.read(ours, 4096)
    assert monitor.returncode == 130


def test_a_soak_is_compared_with_the_last_one(monkeypatch):
    monkeypatch.setattr(measurement, "_ROUNDS", 1)  # no speed is asserted, so a little reading will do
    monkeypatch.setattr(probe, "_MIN_TOTAL_BYTES", 2**24)
    monkeypatch.setattr(probe, "_CACHE_MULTIPLE", 0)

    def soak():
        done = CliRunner().invoke(bandwidth_command, ["--soak=1s", "--threads=1"], obj=JsonOutput())
        assert done.exit_code == 0, done.exception
        return json.loads(done.stdout.splitlines()[-1])

    first, second = soak(), soak()
    assert "no earlier soak" in first["soak_summary"][-1] and "Against the soak of" in second["soak_summary"][-1]
    assert second["soak"]["trace"] and second["matrix"][0]["latency_ns"] > 0
    assert result_of("doctor")["observed"]["bandwidth"] is None  # one thread is not the machine's ceiling


def test_doctor_sees_real_threads_that_share_a_core():
    cpu = min(os.sched_getaffinity(0))
    spin = "import hashlib, threading\ndef spin():\n while True: hashlib.sha256(data)\n"
    spin += "data = bytes(2**26)\nthreading.Thread(target=spin).start()\nprint(flush=True)\nspin()"
    with subprocess.Popen(["taskset", "-c", str(cpu), sys.executable, "-c", spin], stdout=subprocess.PIPE) as busy:
        try:
            busy.stdout.readline()
            findings = {finding["id"]: finding for finding in result_of("doctor", "--pid", busy.pid)["findings"]}
        finally:
            busy.kill()
    assert "2 busy threads run on only 1" in findings["shared-cores"]["evidence"]


def test_a_snapshot_of_this_machine_opens_as_a_sysroot(tmp_path):
    assert "Saved as" in rigtune("doctor", "--snapshot", tmp_path / "machine.json").stdout
    assert result_of("topology", "--sysroot", tmp_path / "machine.json")["cores"] == result_of("topology")["cores"]
    assert result_of("doctor", "--sysroot", tmp_path / "machine.json")["replayed"]


def test_bad_input(tmp_path):
    (tmp_path / "page.json").write_text("<html>")
    assert "no process 4194304" in refusal_of("monitor", "--pid", 2**22)
    assert "not a time" in refusal_of("bandwidth", "--soak", "ten")
    assert "not a snapshot" in refusal_of("doctor", "--sysroot", tmp_path / "page.json")
    assert "No CPUs" in refusal_of("doctor", "--sysroot", tmp_path)


def test_a_recording_is_replayed_with_the_same_figures_and_labelled(tmp_path):
    path = tmp_path / "hour.jsonl.gz"
    watched = result_of("monitor", "--seconds", 0.2, "--record", path)
    note, *_, replayed = events_of("monitor", "--replay", path, "--csv", tmp_path / "log.csv")
    assert note["message"].startswith("A replay") and replayed["replayed"] and not watched["replayed"]
    averages = [[row["average"] for row in result["summary"]] for result in (watched, replayed)]
    assert averages[1] == pytest.approx(averages[0], rel=1e-3)
    with (tmp_path / "log.csv").open() as file:
        assert {row["source"] for row in csv.DictReader(file)} == {"replayed, measured: kernel"}
    assert "exists already" in refusal_of("monitor", "--record", path)
    assert "not a recording" in refusal_of("monitor", "--replay", tmp_path / "log.csv")
    assert rigtune("monitor", "--example", "--seconds", 1).stdout.startswith("Synthetic: Prompt")
