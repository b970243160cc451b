import pytest

from rigtune.app.cli.results.machine import DesktopResult, TopologyResult
from rigtune.app.hosts.background import in_background
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.local import Local
from rigtune.app.hosts.transport import Invocation
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Serving, Text, ignore
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.tuning.exclusion import sole_tuner
from support.window import PATIENCE_MS, Script


@pytest.fixture
def host_of(qapp):
    hosts = []

    def host_of(transport):
        hosts.append(Host(transport))
        return hosts[-1]

    yield host_of
    for host in hosts:
        host.close()


def outcome_of(qtbot, host, command):
    heard = []
    job = host.run(command, heard.append, lambda message, details: heard.append(message))
    job.reported.connect(heard.append)
    qtbot.waitUntil(lambda: job.has_ended, timeout=PATIENCE_MS)
    return heard


def command(name, lane=Lane.READING, *more):
    return Command(name.capitalize(), [name, *more], DesktopResult, lane)


def test_a_result_is_the_struct_that_the_command_prints(qtbot, host_of):
    (result,) = outcome_of(qtbot, host_of(Local()), Command("Reading", ["topology"], TopologyResult))
    assert isinstance(result, TopologyResult) and result.cores == read_topology().cores


def test_only_the_events_that_were_asked_for_arrive(qtbot, host_of):
    events = [Text("unwanted"), Notice("always"), Serving("wanted"), DesktopResult("done")]
    asking = Command("Asking", ["ask"], DesktopResult, events=[Serving])
    assert outcome_of(qtbot, host_of(Script(ask=events)), asking) == events[1:]


def test_measuring_waits_for_a_server_and_reading_does_not(qtbot, host_of):
    script = Script(serve=[], bench=[DesktopResult("")], export=[DesktopResult("text")])
    host = host_of(script)
    server = host.run(command("serve", Lane.SERVING))
    dropped = host.run(command("tune", Lane.MEASURING))
    bench = host.run(command("bench", Lane.MEASURING))
    assert outcome_of(qtbot, host, command("export")) == [DesktopResult("text")]
    assert host.exclusive_jobs == [server, dropped, bench] and not bench.has_started
    dropped.stop()
    server.stop()
    qtbot.waitUntil(lambda: not host.jobs, timeout=PATIENCE_MS)
    assert [arguments[0] for arguments in script.started] == ["serve", "export", "bench"]


def test_a_cancelled_job_is_not_heard_from(qtbot, host_of):
    host = host_of(Script(ask=[Notice("first"), DesktopResult("late")]))
    heard = []
    job = host.run(command("ask"), heard.append, heard.append)
    job.reported.connect(job.cancel)
    qtbot.waitUntil(lambda: job.has_ended, timeout=PATIENCE_MS)
    assert heard == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["/nowhere/python"], "Cannot start /nowhere/python"),
        (["sh", "-c", "echo not JSON; kill -9 $$"], "Ask ended unexpectedly"),
        (["echo", '{"event":"result","path":3}'], "unreadable result"),
    ],
)
def test_a_process_that_misbehaves_is_a_failure_with_a_cause(qtbot, host_of, words, cause):
    transport = Local()
    transport.invocation = lambda *arguments: Invocation(words, b"", stops_with_input=False)
    (message,) = outcome_of(qtbot, host_of(transport), command("ask"))
    assert cause in message


def test_a_remote_password_is_asked_for_once_and_given_only_to_unlock(qtbot, host_of):
    script = Script("rig", doctor=[DesktopResult("")])
    host = host_of(script)
    with qtbot.waitSignal(host.password_needed):
        host.run(command("doctor", Lane.READING, "--unlock"))
    outcome_of(qtbot, host, command("doctor"))
    host.give_password("secret")
    outcome_of(qtbot, host, command("doctor", Lane.READING, "--unlock"))
    assert script.passwords == [None, "secret", "secret"]


def test_background_work_reports_its_value_or_its_error(qtbot, host_of):
    def refuse():
        raise RigtuneError("No room.")

    owner = host_of(Local())
    heard = []
    for work in (lambda: "value", refuse):
        in_background(owner, work, heard.append, heard.append)
    qtbot.waitUntil(lambda: sorted(heard) == ["No room.", "value"], timeout=PATIENCE_MS)


def test_a_refusal_carries_its_cause(qtbot, host_of, chat_model):
    host = host_of(Local())
    with sole_tuner(read_topology(), wait=False, report=ignore):
        job = host.run(command("tune", Lane.MEASURING, str(chat_model)))
        qtbot.waitUntil(lambda: job.has_ended, timeout=PATIENCE_MS)
    assert job.error.cause == "busy"
