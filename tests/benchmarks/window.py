"""Measures how soon the window first paints, and the longest that its event loop stalls while it is used.

The window is started as a person starts it, in a process of its own, with an empty home. It is used on this machine,
and then through a stand-in for ssh that takes seconds to begin each command.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from rigtune.engine.base.garbage import collect_garbage_seldom

HEARTBEAT_MS = 2
SETTLING_SECONDS = 0.4
SLOW_SSH = """#!/bin/sh
for command; do :; done
sleep {seconds}
unset RIGTUNE_PARENT_PID  # which does not cross a real connection
exec sh -c "$command"
"""


def uses(window, model, profile):
    """Each step's name, after taking it. The next is taken once the window is idle."""
    from PySide6.QtWidgets import QApplication

    from rigtune.app.window.pages import PAGES

    yield "starting"
    window.context.choose_model(model)
    yield "choosing a model"
    assert window.context.state.model.value.description, window.problem.message.text()
    for name in PAGES:
        window.menus.pages[name].trigger()
        yield f"opening {name}"
    history = window.page("history")
    assert history.table.row_count(), history.problem.message.text()
    history.table.sortByColumn(4, history.table.horizontalHeader().sortIndicatorOrder())
    yield "sorting the history"
    window.open_file(Path(profile))
    yield "opening a profile"
    tune = window.page("tune")
    for view in ("details", "trials", "summary"):
        tune.view.views.choose(view)
        yield f"showing its {view}"
    tune.export_button.click()
    yield "exporting it"
    QApplication.activeModalWidget().reject()
    tune.show_setup()
    tune.setup.form.show_advanced.click()
    yield "unfolding Advanced"
    window.resize(1024, 640)
    yield "resizing"
    window.appearance.choose("light")
    yield "switching the theme"
    window.menus.pages["rig"].trigger()
    yield "going back to rig"
    window.page("rig").open_example()
    yield "opening the example rig"


def watch(started_at, model, profile):
    """Runs in the window's process, and prints what it saw."""
    collect_garbage_seldom()  # as the program does before these imports
    from PySide6.QtCore import Qt, QTimer

    from rigtune.app import entry
    from rigtune.app.window.window import Window

    seen = {"stalls": {}}
    real_start = Window.start

    def start(window):
        seen["first paint"] = time.time() - started_at
        steps = uses(window, model, profile)
        step = next(steps)
        last_beat = time.perf_counter()
        busy_at = last_beat

        def beat():
            nonlocal step, last_beat, busy_at
            now = time.perf_counter()
            seen["stalls"][step] = max(seen["stalls"].get(step, 0), now - last_beat)
            last_beat = now
            if window.current:
                seen.setdefault("first page", time.time() - started_at)
            if window.current and not model:
                step = None
            elif window.host.is_busy or window.preloader.is_loading:
                busy_at = now
            elif now - busy_at > SETTLING_SECONDS:
                step = next(steps, None)
                busy_at = time.perf_counter()
            if step is None:
                timer.stop()
                print(json.dumps(seen))
                window.close()

        timer = QTimer(window, interval=HEARTBEAT_MS, timerType=Qt.TimerType.PreciseTimer, timeout=beat)
        timer.start()
        real_start(window)

    def fail(*exception):
        traceback.print_exception(*exception)
        os._exit(1)

    sys.excepthook = fail  # Qt would carry on, and a step that failed would look quick
    Window.start = start
    entry.main()


def watched(*arguments, model="", profile=""):
    script = f"from benchmarks.window import watch; watch({time.time()}, {str(model)!r}, {str(profile)!r})"
    return json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments]))


def furnish(home, runs, ssh_seconds):
    """Return a model and a profile, beside a long history."""
    for kind in ("DATA", "CONFIG"):
        os.environ[f"XDG_{kind}_HOME"] = str(home / kind.lower())
    os.environ["PATH"] = f"{home}:{os.environ['PATH']}"
    (home / "ssh").write_text(SLOW_SSH.format(seconds=ssh_seconds))
    (home / "ssh").chmod(0o755)

    from rigtune.engine.tuning.store.profile import profile_text
    from support import models, tuning_scenes

    for number in range(runs):
        tuning_scenes.record(f"Rigtune {number // 50}")
    (home / "profile.toml").write_text(profile_text(tuning_scenes.profile_with_every_finding()))
    return models.write_chat_model(home / "model.gguf"), home / "profile.toml"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--runs", type=int, default=100, help="in the history")
    parser.add_argument("--ssh-seconds", type=float, default=2, help="0 leaves ssh out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, profile = furnish(Path(folder), options.runs, options.ssh_seconds)
        starts = [watched() for _ in range(options.starts)]
        for moment in ("first paint", "first page") if starts else ():
            seconds = [start[moment] for start in starts]
            print(f"Start to {moment}: {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
        hosts = {"this machine": []}
        if options.ssh_seconds:
            hosts["slow ssh"] = ["--host", "slow", "--host-program", f"{sys.executable} -m rigtune"]
        for name, arguments in hosts.items():
            stalls = watched(*arguments, model=model, profile=profile)["stalls"]
            print(f"Longest stall on {name}: {1e3 * max(stalls.values()):.0f} ms")
            for step, seconds in stalls.items():
                print(f"  {1e3 * seconds:4.0f} ms  {step}")
            (Path(folder) / "config/rigtune/window.ini").unlink()


if __name__ == "__main__":
    main()
