import os
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from rigtune import RigtuneError
from rigtune.app.hosts import ssh
from rigtune.app.window.pages.tune.export_dialog import ExportDialog
from rigtune.app.window.window import Window
from rigtune.engine.tuning.store.history import History
from support.commands import wait_until
from support.models import write_chat_model
from support.window import PATIENCE_MS, choose_model, start_tuning, wait_until_idle

pytestmark = pytest.mark.system


def running(ending):
    """Those of this test, which share its runtime folder."""
    found = (p.info for p in psutil.process_iter(["cmdline", "environ"]))
    ours = (p for p in found if (p["environ"] or {}).get("XDG_RUNTIME_DIR") == os.environ["XDG_RUNTIME_DIR"])
    return [p for p in ours if (p["cmdline"] or [""])[-1].endswith(ending)]


def test_a_remote_machine_is_tuned_through_a_dropped_connection(sshd, qtbot, tmp_path):
    model = write_chat_model(tmp_path / "it's $HOME; `a`.gguf")
    with closing(ssh.Ssh("rig")) as transport:
        window = Window(Path("/"), transport)
        qtbot.addWidget(window)
        window.show()
        window.read_machine()
        choose_model(qtbot, window, model)
        assert window.header.machine.text().startswith("rig") and window.context.state.topology.value.cores
        assert window.context.state.model.value.description.architecture == "qwen3moe"
        window.page("tune").setup.form.texts["pin"].setText("huge_pages")
        tune = start_tuning(window, prompt_tokens="2048")
        qtbot.waitUntil(lambda: sum(not trial.error for trial in tune.latest.trials) > 1, timeout=PATIENCE_MS)
        for client in psutil.Process().children():
            if client.name() == "ssh":
                client.kill()
        wait_until_idle(qtbot, window)
        assert "connection to rig was lost" in tune.problem.message.text()
        wait_until(lambda: not running("trial_process") and not running("attached"))
        seen = tune.latest.trials
        assert History(sshd / "history.sqlite3").trials(1)[: len(seen)] == seen and not History().runs()

        history = window.open_page("history")
        wait_until_idle(qtbot, window)
        history.buttons["Resume"].click()
        wait_until_idle(qtbot, window)
        assert tune.verdict.badge.text() in ("Faster", "No difference")
        assert tune.latest.trials[: len(seen)] == seen
        tune.export_button.click()
        dialog = tune.findChild(ExportDialog)
        dialog.choose("sh")
        wait_until_idle(qtbot, window)
        assert "rigtune serve" in dialog.preview.toPlainText()
        dialog.reject()

        window.open_page("rig")
        wait_until_idle(qtbot, window)
        qtbot.waitUntil(lambda: bool(running("attached")), timeout=PATIENCE_MS)  # its monitor
        window.close()
    wait_until(lambda: not running("attached"))


def test_a_missing_or_mismatched_install_gets_its_remedy(sshd, monkeypatch):
    with pytest.raises(RigtuneError, match=r"rig has no rigtune.*ssh rig pipx install"):
        ssh.Ssh("rig", "/nowhere/rigtune")
    monkeypatch.setattr(ssh, "version", lambda name: "99.0")
    with pytest.raises(RigtuneError, match=r"rig has Rigtune \S+ and the window 99.0.*rigtune-99.0-py3"):
        ssh.Ssh("rig", f"{sys.executable} -m rigtune")
