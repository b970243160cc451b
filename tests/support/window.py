"""Steps that a person takes in the window."""

from rigtune.app.cli.results.base import Result
from rigtune.app.hosts.local import Local
from rigtune.app.hosts.transport import Invocation
from rigtune.engine.base.events import Error
from rigtune.engine.base.files import json_bytes

PATIENCE_MS = 300_000  # the first job may have to compile kernels


class Script(Local):
    """A host that starts no Python. Each command prints the events that it is given here, by its name.

    Unless the last of them is a result or an error, it then goes on until it is stopped. Other commands fail.
    """

    def __init__(self, name="", **events):
        self.name = name
        self.events = events
        self.started = []
        self.passwords = []

    def invocation(self, arguments, input_text, sudo_password):
        is_plan = "--plan" in arguments  # which the Tune page asks for by itself, at a time of its own
        if not is_plan:
            self.started.append(arguments)
            self.passwords.append(sudo_password)
        events = self.events.get("plan" if is_plan else arguments[0], [Error("It is not in the script.")])
        lines = [json_bytes(event).decode() for event in events]
        ends = events and isinstance(events[-1], Result | Error)
        program = 'printf "%s\\n" "$@"' + ("" if ends else "; exec cat")
        return Invocation(["sh", "-c", program, "sh", *lines], b"", stops_with_input=True)


def wait_until_idle(qtbot, window):
    qtbot.waitUntil(lambda: not window.host.is_busy, timeout=PATIENCE_MS)


def choose_model(qtbot, window, path):
    window.context.choose_model(str(path))
    wait_until_idle(qtbot, window)


def start_tuning(window, **fields):
    page = window.open_page("tune")
    page.setup.form.show_advanced.setChecked(bool(fields))
    for name, text in fields.items():
        page.setup.form.settings.fields[name].setText(text)
    page.setup.start_button.click()
    return page
