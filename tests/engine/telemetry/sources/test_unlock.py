import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from rigtune.engine.telemetry.sources.problem import SourceError
from rigtune.engine.telemetry.sources.process_pages import Pages
from rigtune.engine.telemetry.sources.root import helper
from rigtune.engine.telemetry.sources.root.unlock import Unlocked
from support.machines import install_program

HELPER = [sys.executable, "-I", "-S", "-B", helper.__file__]


@pytest.fixture
def pkexec(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    install_program(monkeypatch, tmp_path, "dmidecode", r"printf 'Memory Device\n\tSerial Number: 123\n\tSize: 8 GB\n'")
    return lambda script: install_program(monkeypatch, tmp_path, "pkexec", script)


def test_readings_come_through_pkexec_without_serial_numbers(pkexec):
    pkexec('shift; exec "$@"')
    unlocked = Unlocked(os.getpid())
    unlocked.wait_for_authorisation()
    assert unlocked.read("memory table", str) == "Memory Device\n\tSize: 8 GB"
    assert all(isinstance(node, int) for node in unlocked.read("pages", Pages)["own_bytes"])
    unlocked.close()


@pytest.mark.parametrize("password", ["se same", "wrong"])
def test_a_remote_windows_password_goes_to_sudo_by_its_input(pkexec, monkeypatch, tmp_path, password):
    install_program(
        monkeypatch, tmp_path, "sudo", 'read -r given; [ "$given" = "se same" ] || exit 1; shift 4; exec "$@"'
    )
    monkeypatch.setattr(Unlocked, "sudo_password", password)
    (unlocked := Unlocked(None)).wait_for_authorisation()
    with pytest.raises(SourceError, match="declined") if password == "wrong" else nullcontext():
        assert "8 GB" in unlocked.read("memory table", str)
    unlocked.close()


def test_declining_is_a_reason_with_a_remedy(pkexec):
    pkexec("exit 126")
    unlocked = Unlocked(None)
    unlocked.wait_for_authorisation()
    with pytest.raises(SourceError, match=r"declined.*--unlock") as raised:
        unlocked.read("bmc", list)
    assert raised.value.action == "unlock"


def test_nothing_waits_for_the_password_dialog(pkexec):
    pkexec("exec cat")
    unlocked = Unlocked(None)
    with pytest.raises(SourceError, match="Waiting for authorisation"):
        unlocked.read("bmc", list)
    unlocked.close()


def test_the_helper_needs_no_package_and_ends_with_its_parents_pipe():
    with subprocess.Popen(HELPER, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["name"] in ("counters", "bmc", "memory table")
        process.stdin.close()
        assert process.wait(30) == 0


@pytest.mark.parametrize("arguments", [["/etc/hostname"], ["1/../2"], ["1", "2"], ["--help"]])
def test_the_helper_takes_only_a_process_number(arguments):
    done = subprocess.run([*HELPER, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (1, "") and "process number" in done.stderr


def test_the_packages_launcher_names_the_helper():
    launcher = (Path(__file__).parents[4] / "packaging/debian/rigtune-helper").read_text()
    assert f"/site-packages/{helper.__name__.replace('.', '/')}.py " in launcher
