import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rigtune.engine.text import template_sandbox
from rigtune.engine.text.template_sandbox import Sandbox, TemplateFailedError

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


@pytest.fixture
def sandbox():
    sandbox = Sandbox()
    yield sandbox
    sandbox.close()


def start(sandbox):
    """Return the sandbox's process."""
    others = set(psutil.Process().children())
    assert sandbox.render("{{ a }}", {"a": 1}) == "1"
    (process,) = set(psutil.Process().children()) - others
    return process


def test_one_process_serves_every_job_and_keeps_nothing_of_them(sandbox):
    process = start(sandbox)
    changing = "{% set _ = numbers.append(0) %}{{ numbers }}"
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda number: sandbox.render(changing, {"numbers": [number]}), range(40)))
    assert texts == [f"[{number}, 0]" for number in range(40)]
    for template in ("{{ 'a' * size }}", "{% if"):
        with pytest.raises(TemplateFailedError):
            sandbox.render(template, {"size": 10**9})
    assert sandbox.render("{{ numbers }}\r\né", {}) == "\né"
    assert process.is_running()
    sandbox.close()
    assert not process.is_running()


def test_a_template_that_never_ends_costs_only_its_own_job(sandbox):
    with pytest.raises(TemplateFailedError, match=r"within 0\.2 s"):
        sandbox.render(ENDLESS, {}, cpu_seconds=0.2)
    start(sandbox)


def test_a_process_that_dies_is_replaced(sandbox):
    threading.Timer(0.05, start(sandbox).kill).start()
    with pytest.raises(TemplateFailedError, match="died"):
        sandbox.render(ENDLESS, {})
    idle = start(sandbox)
    idle.kill()
    idle.wait()
    start(sandbox)


def test_a_process_that_is_stopped_is_given_up(sandbox, monkeypatch):
    stopped = start(sandbox)
    stopped.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch, pytest.raises(TemplateFailedError, match="no answer"):
        patch.setattr(template_sandbox, "MAX_WAIT_SECONDS", 0.05)
        sandbox.render("{{ a }}", {"a": "a" * 10**6})
    assert not stopped.is_running()
    start(sandbox)
