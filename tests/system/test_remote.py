import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from rigtune import RigtuneError
from rigtune.app import hosts
from rigtune.app.window.pages.tune.export_dialog import ExportDialog
from rigtune.app.window.window import Window
from rigtune.engine.tuning.store.history import History
from support.commands import wait_until
from support.models import write_chat_model
from support.window import PATIENCE_MS, choose_model, start_tuning, wait_until_idle

pytestmark = pytest.mark.system


def running(ending):
    return [p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [""])[-1].endswith(ending)]


def test_a_remote_machine_is_tuned_through_a_dropped_connection(sshd, qtbot, tmp_path):
    model = write_chat_model(tmp_path / "it's $HOME; `a`.gguf")
    with closing(hosts.Remote("rig")) as host:
        qtbot.addWidget(window := Window(Path("/"), host))
        window.show()
        choose_model(qtbot, window, model)
        assert "NUMA node" in window.machine.summary.text() and "qwen3moe" in window.model_bar.summary.text()
        window.tune.form.texts["pin"].setText("huge_pages")
        start_tuning(window, prompt_tokens="2048")
        qtbot.waitUntil(lambda: len(window.tune.trials) > 1, timeout=PATIENCE_MS)
        for client in psutil.Process().children():
            if client.name() == "ssh":
                client.kill()
        wait_until_idle(qtbot, window)
        assert "connection to rig was lost" in window.tune.problem.message.text()
        wait_until(lambda: not running("trial_process") and not running("attached"))
        seen = list(window.tune.trials)
        assert History(sshd / "history.sqlite3").trials(1)[: len(seen)] == seen and not History().runs()

        window.open_page("history")
        window.history.table.selectRow(0)
        window.history.buttons["Resume"].click()
        wait_until_idle(qtbot, window)
        assert window.results.verdict.text().startswith(("Faster", "No difference"))
        assert window.tune.trials[: len(seen)] == seen
        window.results.save_button.click()
        (dialog := window.results.findChild(ExportDialog)).format.setCurrentText("sh")
        assert "rigtune serve" in dialog.preview.toPlainText()

        window.open_page("live")
        window.live.picker.showPopup()
        qtbot.waitUntil(lambda: window.live.sample is not None, timeout=PATIENCE_MS)
        assert window.live.picker.count() > 3 and running("attached")
        window.close()
    wait_until(lambda: not running("attached"))


def test_a_missing_or_mismatched_install_gets_its_remedy(sshd, monkeypatch):
    with pytest.raises(RigtuneError, match=r"rig has no rigtune.*ssh rig pipx install"):
        hosts.Remote("rig", "/nowhere/rigtune")
    monkeypatch.setattr(hosts, "version", lambda name: "99.0")
    with pytest.raises(RigtuneError, match=r"rig has Rigtune \S+ and the window 99.0.*rigtune-99.0-py3"):
        hosts.Remote("rig", f"{sys.executable} -m rigtune")
