import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFileDialog

from rigtune import RigtuneError
from rigtune.app import launch
from rigtune.app.export_dialog import ExportDialog
from rigtune.app.pages.machine import MachinePage
from rigtune.app.window import Window
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.tuning.store.profile import read_profile
from support import scenes
from support.commands import free_port
from support.llama import fake_server, post
from support.machines import root_of, udev_slots, write_two_sockets
from support.models import DATA, write_chat_model
from support.window import PATIENCE_MS, choose_model, start_tuning, wait_until_idle


@pytest.fixture
def open_window(qtbot, monkeypatch):
    def open_window(sysroot=None):
        """Without a sysroot the doctor is not run, which saves the other pages' tests a process."""
        with monkeypatch.context() as patch:
            if not sysroot:
                patch.setattr(MachinePage, "examine", lambda self: None)
            window = Window(sysroot or LIVE_ROOT)
        qtbot.addWidget(window)
        window.show()
        wait_until_idle(qtbot, window)
        return window

    return open_window


def test_the_machine_page_measures_bandwidth(qtbot, open_window):
    window = open_window(LIVE_ROOT)
    assert "NUMA node" in window.machine.summary.text()
    assert window.machine.bandwidth.matrix.item(0, 1).text() == "not measured"
    assert "Press Measure this machine" in window.machine.findings.unchecked.text()
    window.machine.measure_button.click()
    wait_until_idle(qtbot, window)
    assert window.machine.bandwidth.matrix.item(0, 1).text().endswith(" ns")
    assert "GB/s in all" in open_window(LIVE_ROOT).machine.total.text()  # it is remembered


def test_four_sockets_get_every_link_and_no_clean_bill(open_window):
    page = open_window(root_of("four-sockets")).machine
    links = [part.caption for part in page.map.parts if "⟷" in part.caption]
    assert len(links) == 6 and "1 ⟷ 3: distance 22" in links
    assert page.findings.summary.text().startswith("Incomplete: ")
    assert "Memory channels, not checked" in page.findings.unchecked.text() and page.findings.unchecked.isVisible()


def test_a_capture_is_drawn_and_cannot_be_measured(open_window):
    page = open_window(root_of("epyc-2s-8node")).machine
    assert "2 sockets, 48 cores (96 threads), 8 NUMA nodes" in page.summary.text()
    assert page.bandwidth.matrix.rowCount() == 8 and not page.measure_button.isEnabled()


@pytest.mark.usefixtures("known_ceiling")
def test_one_click_tunes_and_the_profile_can_be_saved(qtbot, open_window, chat_model, tmp_path, monkeypatch):
    window = open_window()
    choose_model(qtbot, window, chat_model)
    assert window.model_bar.summary.text().startswith("Tiny <b>chat</b>: qwen3moe, 2 of 4 experts")
    start_tuning(window, prompt_tokens="32", decode_tokens="8")
    wait_until_idle(qtbot, window)
    results = window.results
    assert results.isVisible() and results.verdict.text().startswith(("Faster", "No difference"))
    assert results.trials.rowCount() == window.tune.table.rowCount() > 6
    assert results.placements.item(0, 0).text() == "first-touch" and results.placements.item(0, 2).text()

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *arguments: (str(tmp_path / "saved.toml"), ""))
    results.save_button.click()
    results.findChild(ExportDialog).save_button.click()
    assert read_profile(tmp_path / "saved.toml").model.path == str(chat_model)

    bar, port = results.serve_bar, free_port()
    bar.port.setValue(port)
    bar.button.click()
    qtbot.waitUntil(lambda: f"Serving at http://127.0.0.1:{port}/v1" in bar.status.text(), timeout=PATIENCE_MS)
    assert window.footer.status.text().startswith("Serving at")
    window.open_page("live")
    chat, panels = {"messages": [{"role": "user", "content": "hello"}], "ignore_eos": True}, window.live.charts.panels
    with ThreadPoolExecutor(1) as client:
        while not all(panels[name].curves for name in ("decode", "experts")):
            answer = client.submit(post, port, "/v1/chat/completions", **chat, max_tokens=999)
            qtbot.waitUntil(answer.done, timeout=PATIENCE_MS)
            assert answer.result()["usage"]["completion_tokens"] == 999
    assert "with no GPU in use" in panels["experts"].note.text() and list(window.live.layers.rates) == [0, 1]
    bar.button.click()
    wait_until_idle(qtbot, window)
    assert bar.port.isEnabled()


def test_the_experts_page_draws_a_trace_and_names_a_bad_one(qtbot, open_window):
    window = open_window()
    window.open_page("experts")
    page = window.experts
    page.study(["--trace", str(DATA / "traces" / "granite.npy")])
    wait_until_idle(qtbot, window)
    assert page.charts.image.image.shape == (24, 32) and page.table.item(1, 3).text() == "0.0%"
    page.study(["--trace", __file__])
    wait_until_idle(qtbot, window)
    assert "malformed" in page.problem.message.text() and page.record_button.isEnabled()


@pytest.mark.usefixtures("known_ceiling")
def test_stop_keeps_finished_trials_as_provisional(qtbot, open_window, chat_model):
    window = open_window()
    choose_model(qtbot, window, chat_model)
    start_tuning(window, prompt_tokens="2048")
    qtbot.waitUntil(lambda: len(window.tune.trials) > 1, timeout=PATIENCE_MS)
    window.footer.stop_button.click()
    wait_until_idle(qtbot, window)
    assert window.results.verdict.text().startswith("Provisional") and window.results.trials.rowCount() > 1
    assert window.tune.start_button.isEnabled()


def test_errors_appear_where_they_happen(qtbot, open_window, tmp_path):
    window = open_window()
    (tmp_path / "-empty.gguf").touch()
    choose_model(qtbot, window, tmp_path / "-empty.gguf")
    assert window.model_bar.problem.isVisible() and "is empty" in window.model_bar.problem.message.text()
    start_tuning(window, placement="mirorr")
    wait_until_idle(qtbot, window)
    assert window.tune.problem.isVisible() and "Did you mean mirror?" in window.tune.problem.message.text()


def test_a_saved_profile_is_labelled_replayed(open_window):
    page = open_window().results
    page.open_profile(DATA / "profiles" / "format-1.toml")
    assert "Replayed from" in page.origin.text() and page.contenders.rowCount() == 2
    assert page.breakdown.plots["decode"][0].items


def test_missing_system_libraries_are_named_by_package(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setattr(launch, "_loads", lambda library: library not in ("libEGL.so.1", "libxcb-cursor.so.0"))
    with pytest.raises(RigtuneError, match="apt install libegl1 libxcb-cursor0`"):
        launch.check_display()


def test_the_map_shows_slots_and_gpu_links_above_the_findings(open_window, tmp_path):
    slots = udev_slots(P1_DIMMA1=32, P1_DIMMB1=0, P2_DIMMA1=32, P2_DIMMB1=32)
    page = open_window(write_two_sockets(tmp_path, slots)).machine
    parts = {part.caption: part for part in page.map.parts}
    assert "GPU 1\nMade-up GPU\nPCIe 3 x16" in parts and len(page.findings.cards) == 3
    parts["DIMMs: 1 of 2 slots, 1 of 2 channels, 2133 MT/s"].click()
    assert "P1_DIMMB1: empty" in page.details.text()


def test_the_live_page_explains_what_is_missing_and_outlives_a_process(qtbot, open_window):
    window = open_window()
    window.open_page("live")
    page = window.live
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        page.picker.setEditText(str(child.pid))
        page.watch()
        qtbot.waitUntil(page.process.isVisible, timeout=PATIENCE_MS)
    qtbot.waitUntil(lambda: "Not watching" in page.headline.text(), timeout=PATIENCE_MS)
    assert "has ended" in page.news.text() and "No model is being watched" in page.charts.panels["decode"].note.text()
    assert page.tallies.of_panel("process")


def test_the_live_page_draws_pauses_and_exports(qtbot, open_window, tmp_path, monkeypatch):
    window = open_window()
    window.open_page("live")
    page = window.live
    page.stop()
    for event in (scenes.LIMITS, *map(scenes.sample_at, range(90))):
        page.show_event(event)
    panels = page.charts.panels
    assert all(panel.curves for panel in panels.values()) and "Suspected DIMM throttling" in page.news.text()
    assert [level[1] for name in ("bandwidth", "dimms") for level in panels[name].levels] == [60, 60, 78]
    assert panels["dimms"].legend.entries[0][1:] == ("P2-DIMMD1", "78.0")
    panels["gpus"].pointed.emit(-89)
    assert panels["dimms"].legend.entries[0][2] == "45.0"

    page.paused.setChecked(True)
    page.show_event(scenes.sample_at(90))
    assert len(panels["decode"].curves["decode"].xData) == 90
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *arguments: (str(tmp_path / "out.csv"), ""))
    page.buttons["Export CSV…"].click()
    assert (tmp_path / "out.csv").read_text().count(",tokens,decode,") == 91


@pytest.mark.usefixtures("known_ceiling")
def test_a_pasted_command_is_tuned_exported_and_compared_in_the_history(qtbot, open_window, tmp_path):
    window = open_window()
    window.open_page("tune")
    window.tune.form.backend.setCurrentIndex(1)
    window.tune.form.pasted.setPlainText(f"{fake_server(tmp_path)} -m {write_chat_model(tmp_path / 'm.gguf')} -t 8")
    window.tune.form.texts["pin"].setText("cpus load-mode batch flash-attention")  # fewer servers to start
    window.tune.plan_button.click()
    wait_until_idle(qtbot, window)
    assert "candidates" in window.tune.notes.text() and not window.tune.trials
    window.tune.start_button.click()
    wait_until_idle(qtbot, window)
    assert window.results.verdict.text().startswith("Faster") and "Contributions" in window.results.remarks.text()
    window.results.save_button.click()
    dialog = window.results.findChild(ExportDialog)
    dialog.copy_button.click()
    assert "--threads 1" in QGuiApplication.clipboard().text() == dialog.preview.toPlainText()
    dialog.reject()

    window.open_page("history")
    page = window.history
    page.table.selectRow(0)
    assert not page.buttons["Resume"].isEnabled()
    page.buttons["Rerun"].click()
    wait_until_idle(qtbot, window)
    window.open_page("history")
    page.table.selectAll()
    assert page.comparison.isVisible() and not page.warning.isVisible()
    page.table.selectRow(0)
    with qtbot.waitSignal(page.opened) as opened:
        page.buttons["Open and export"].click()
    assert opened.args[0].profile.measurements.trials
    window.open_page("history")
    page.table.selectRow(0)
    page.buttons["Delete"].click()
    assert page.table.rowCount() == 1
    page.buttons["Undo delete"].click()
    assert page.table.rowCount() == 2
