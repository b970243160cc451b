import signal
import subprocess
import sys

import psutil
import pytest

from support.commands import wait_until
from support.llama import fake_server, starts_in

TUNER = """
import pathlib, sys, time
from rigtune.engine.tuning.llama import build, command, settings
from rigtune.engine.tuning.llama.running import server
script = command.LlamaCommand(program=sys.argv[1])
running = server.Server(script, build.probe(script), pathlib.Path("m"), settings.LlamaSettings())
running.wait_until_ready(time.monotonic() + 60)
print(running.pid, flush=True)
sys.stdin.read()
running.close()
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("starter", "end"), [("", signal.SIGHUP), ("setsid", signal.SIGKILL), ("setsid", None)])
def test_a_server_that_a_script_starts_is_found_and_ends_with_the_tuner(tmp_path, starter, end):
    script = tmp_path / "script"
    script.write_text(f'#!/bin/sh\n{starter} {fake_server(tmp_path)} "$@"\nexit\n')
    script.chmod(0o755)
    command = ["env", "--default-signal=HUP", sys.executable, "-P", "-c", TUNER, script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tuner:
        server = psutil.Process(int(tuner.stdout.readline()))
        assert server.pid == starts_in(tmp_path)[0]["pid"]
        if end:
            tuner.send_signal(end)
            tuner.wait()
    try:
        wait_until(lambda: has_ended(server), 10)
    finally:
        if not has_ended(server):
            server.kill()
