"""Runs the rigtune program as a person or a script would."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

from support.warm_start import run_warm

RIGTUNE = [sys.executable, "-P", "-m", "rigtune"]


def rigtune(*arguments, **options):
    """Benchmarks, and tests that set anything of the process but its input, get a whole start."""
    if "PYTEST_CURRENT_TEST" in os.environ and options.keys() <= {"input"}:
        return run_warm([*map(str, arguments)], **options)
    return subprocess.run([*RIGTUNE, *map(str, arguments)], capture_output=True, text=True, **options)


def events_of(*arguments, status=0, **options):
    done = rigtune(*arguments, "--json", **options)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


def result_of(*arguments, **options):
    result = events_of(*arguments, **options)[-1]
    assert result["event"] == "result"
    return result


def refusal_of(*arguments, status=2, **options):
    """Return the one line that a failed command prints."""
    done = rigtune(*arguments, **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    return done.stderr


@contextmanager
def serving(*arguments, program=RIGTUNE):
    command = [*program, "serve", *map(str, arguments), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            while (event := json.loads(process.stdout.readline()))["event"] != "serving":
                assert event["event"] != "error", event
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield SimpleNamespace(url=event["url"], process=process)
        finally:
            process.kill()


def peak_memory_bytes(*arguments):
    """Started through a small process, since a child's peak begins at its parent's."""
    watcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return 1024 * int(subprocess.check_output([sys.executable, "-c", watcher, *RIGTUNE, *map(str, arguments)]))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


def events_in_process(*arguments):
    """With no new process. A failure is raised as it is."""
    from rigtune.app.cli.main import rigtune as program
    from rigtune.app.cli.output import JsonOutput

    lines = []
    output = JsonOutput()
    output._write = lines.append
    with program.make_context("rigtune", [*map(str, arguments)], obj=output) as context:
        program.invoke(context)
    return [json.loads(line) for line in lines]
