import csv
import itertools
import subprocess
import time

import pytest
from PySide6.QtCore import QPoint, QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFileDialog

from rigtune.app.cli.results.base import Result
from rigtune.app.cli.results.machine import CheckResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.state.rig import Replay, Watch
from rigtune.engine.base.events import Serving
from rigtune.engine.checking.verdicts import Check
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis, Finding
from rigtune.engine.telemetry.monitor.recording import read_recording
from rigtune.engine.telemetry.overview.advice import advice_of
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.readings import MachineSample, Unavailable
from rigtune.widgets.machine.map.layout import arrange
from rigtune.widgets.machine.map.view import MachineMap
from support import scenes
from support.layout import SIZES, layout_faults, unnamed_controls
from support.machine_trees import TREES
from support.machines import EXPECTED, made_up_machine, root_of, udev_slots, write_two_sockets
from support.models import DATA
from support.window import PATIENCE_MS, Script

MAP_SIZES = (QSizeF(640, 300), QSizeF(997, 580), QSizeF(2020, 1120))  # in windows of 1024x640 to 2560x1440


@pytest.fixture
def page(open_window):
    """With a monitor that reports nothing."""
    return open_window("rig", transport=Script(monitor=[])).page("rig")


@pytest.fixture
def example(qtbot, page):
    trigger(page, "See an example rig")
    qtbot.waitUntil(lambda: isinstance(page.source, Replay), timeout=PATIENCE_MS)
    page.replay_bar.play(False)
    return page


def trigger(page, text):
    next(action for action in page.actions() if action.text() == text).trigger()


def feed(page, topology, seconds, diagnosis=None):
    for event in scenes.events_of(topology, seconds, diagnosis):
        page.watcher.watch.take(event)
    page.draw()


def findings_of(page):
    return [row.title.text() for row in page.findings.rows if row.isVisible()]


def handle_of(page, place):
    return next(handle for handle in page.machine.map.handles if handle.place == place)


def test_this_machine_is_watched_measured_and_outlives_a_process(qtbot, open_window):
    page = open_window("rig").page("rig")
    qtbot.waitUntil(lambda: "The ceiling is unknown" in findings_of(page), timeout=PATIENCE_MS)
    page.findings.rows[findings_of(page).index("The ceiling is unknown")].link.click()
    qtbot.waitUntil(lambda: "The ceiling is unknown" not in findings_of(page), timeout=PATIENCE_MS)
    trigger(page, "Node-to-node bandwidth…")
    assert (
        page.bandwidth_sheet.view.matrix.text(0, 1).endswith(" ns")
        and "GB/s in all" in page.bandwidth_sheet.view.summary.text()
    )
    assert "ceilings measured on" in page.status.value

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        page.machine.picker.setEditText(str(child.pid))
        qtbot.keyClick(page.machine.picker.lineEdit(), Qt.Key.Key_Return)
        qtbot.waitUntil(lambda: page.source.scene().sample.process is not None, timeout=PATIENCE_MS)
    qtbot.waitUntil(lambda: page.machine.picker.currentText() == "Whole machine", timeout=PATIENCE_MS)
    assert "has ended" in page.problem.message.text() and page.source.tallies.of_panel("process")
    assert page.watcher.is_watching
    page.missing.why_button.click()
    assert "No model is being watched" in page.part.facts.text()


def test_a_capture_is_labelled_and_shows_its_slots_and_findings(qtbot, open_window, tmp_path, monkeypatch):
    slots = udev_slots(P1_DIMMA1=32, P1_DIMMB1=0, P2_DIMMA1=32, P2_DIMMB1=32)
    page = open_window("rig", write_two_sockets(tmp_path, slots)).page("rig")
    assert page.replay_bar.badge.text() == "Capture" and not page.measure_action.isEnabled()
    assert page.headline.verdict.subject == "Empty memory channels" and len(findings_of(page)) == 3
    handle_of(page, "dimm P1_DIMMB1").click()
    assert "P1_DIMMB1: empty" in page.part.facts.text()
    handle_of(page, "gpu 0000:83:00.0").click()
    assert "GPU 1 (Made-up GPU) at 0000:83:00.0, on node 1, up to PCIe 3 x16" in page.part.facts.text()
    trigger(page, "All checks…")
    assert [outcome.status for outcome in page.checks_sheet.view.outcomes][:4] == ["failed"] * 3 + ["unavailable"]
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *arguments: (str(tmp_path / "snapshot.json"), ""))
    with qtbot.waitSignal(page.tasks.told, timeout=PATIENCE_MS):
        trigger(page, "Save a snapshot…")
    assert "P1_DIMMB1" in (tmp_path / "snapshot.json").read_text()


def test_the_example_tells_its_story_as_it_is_sought(example):
    assert example.replay_bar.badge.text() == "Synthetic replay" and example.status.value.startswith("Synthetic")
    assert example.headline.verdict.predicate == "is the limit: it holds 64% of the weights, so node 1 waits."
    assert findings_of(example) == [
        "DIMM C2 is 3 °C from throttling",
        "The weights lean to node 0",
        "18.0 GiB of VRAM is idle",
    ]
    places = [example.machine.map.part_of(advice).place for advice in advice_of(example.source.scene())]
    assert places == ["dimm DIMM_C2", "node 0", "gpu 0000:03:00.0"]
    assert example.tiles.tiles[4].figure.caption == "GPU busy, CPU waits 17%"

    example.replay_bar.slider.setValue(240)
    assert example.headline.verdict.subject == "Heat" and "Node 0 lost 31% of its bandwidth" in findings_of(example)
    example.findings.rows[0].link.click()
    assert not example.context.host.is_busy and example.problem.isVisible()  # a soak here would tell nothing of it
    example.replay_bar.close_button.click()
    assert example.source is example.watcher.watch and not example.replay_bar.isVisible()


@pytest.mark.parametrize(("view", "place"), [("map", ""), ("charts", "gpu 0000:03:00.0"), ("table", "system")])
def test_a_full_page_fits_at_every_size(example, view, place):
    example.machine.views.choose(view)
    example.machine.map.select(place)
    for size in SIZES:
        example.window().resize(*size)
        assert layout_faults(example.window()) + unnamed_controls(example.window()) == []


def test_a_replay_plays_to_its_end_and_then_starts_again(qtbot, example):
    bar = example.replay_bar
    qtbot.mouseClick(bar.slider, Qt.MouseButton.LeftButton, pos=QPoint(bar.slider.width() - 20, 5))
    assert 330 < example.source.seconds < 360
    bar.speed.setCurrentIndex(bar.speed.count() - 1)
    bar.play_button.click()
    qtbot.waitUntil(lambda: not bar.is_playing, timeout=PATIENCE_MS)
    assert bar.time.text() == "6:00 / 6:00"
    trigger(example, "Pause")
    assert bar.is_playing and bar.time.text() == "0:00 / 6:00"


def test_a_part_is_selected_by_mouse_or_keys_and_shows_its_history(qtbot, example):
    qtbot.mouseClick(handle_of(example, "dimm DIMM_C1"), Qt.MouseButton.LeftButton)
    qtbot.keyClick(handle_of(example, "dimm DIMM_C1"), Qt.Key.Key_Down)
    assert example.part.isVisible() and example.part.title.text() == "DIMM C2"
    temperature, bandwidth = example.part.stack.charts
    assert [round(figure.value) for figure in temperature.readings()] == [71]
    assert (temperature.subject.levels[0].value, bandwidth.subject.levels[0].value) == (74, 56)
    example.part.close_button.click()
    assert example.findings.isVisible() and not example.machine.map.selection
    chip = handle_of(example, "cores 0").geometry()
    assert example.machine.map.tip_at(QPointF(chip.left() + 30, chip.top() + 45)).startswith("CPU 0,44: ")


def test_the_charts_share_a_cursor_and_the_table_keeps_its_selection(example):
    example.machine.views.choose("charts")
    charts = {chart.subject.title: chart for chart in example.machine.charts.stack.charts}
    assert charts["DIMMs"].readings()[0].series.name == "DIMM_C2" and len(example.machine.charts.layers.rates) == 94
    charts["GPUs"].pointed.emit(-119)
    assert charts["DIMMs"].readings()[0].value == 53.5
    example.grab()

    example.machine.views.choose("table")
    table = example.machine.table
    table.selectRow(0)
    example.replay_bar.slider.setValue(240)
    assert [table.text(0, column) for column in (1, 3, 7)] == ["decode", "0.00", "synthetic"]
    assert 14 < float(table.text(0, 2)) < 16 and len(table.selected()) == 1
    assert example.context.preferences.text("rig/view") == "table"


def test_what_comes_during_a_pause_is_kept_exported_and_recorded(qtbot, page, tmp_path, monkeypatch):
    machine = made_up_machine()
    feed(page, machine, 5)
    trigger(page, "Pause")
    page.watcher.take(scenes.sample_at(machine, 5))
    assert page.source.scene().sample.time == 4
    for text, name in (("Export CSV…", "out.csv"), ("Save the last hour as a recording…", "hour.jsonl.gz")):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *arguments, name=name: (str(tmp_path / name), ""))
        with qtbot.waitSignal(page.tasks.told, timeout=PATIENCE_MS):
            trigger(page, text)
    with (tmp_path / "out.csv").open() as file:
        assert sum(row["name"] == "decode" for row in csv.DictReader(file)) == 6
    recording = read_recording(tmp_path / "hour.jsonl.gz")
    assert len(recording) == 6 and recording[5].limits.throttle_celsius == 78


def test_a_dropped_recording_is_played_and_a_bad_one_is_named(qtbot, page, tmp_path):
    (tmp_path / "bad.jsonl.gz").write_text("<html>")
    page.window().open_file(tmp_path / "bad.jsonl.gz")
    qtbot.waitUntil(page.problem.isVisible, timeout=PATIENCE_MS)
    assert "bad.jsonl.gz is not a recording" in page.problem.message.text()
    page.window().open_file(DATA / "recordings" / "format-1.jsonl")
    qtbot.waitUntil(page.replay_bar.isVisible, timeout=PATIENCE_MS)
    assert page.replay_bar.badge.text() == "Replay" and handle_of(page, "dimm P1-DIMMA1 Temp")


def test_a_remedy_is_copied_and_a_finding_of_no_part_is_worn_by_the_system(page):
    feed(page, made_up_machine(), 1, Diagnosis([Finding("swap", "low", "Swap is in use.", "sudo swapoff -a")], [], []))
    row = page.findings.rows[findings_of(page).index("Swap")]
    row.link.click()
    assert QGuiApplication.clipboard().text() == "sudo swapoff -a"
    row.pointed.emit(advice_of(page.source.scene())[-1])
    assert page.machine.map.selection == "system"


def test_the_self_test_is_run_by_a_button_and_its_failures_come_first(qtbot, open_window):
    checks = [Check.of("The engine", "passed", "It answers."), Check.of("GPU 0", "failed", "<b>Wrong</b> sums.")]
    script = Script(monitor=[], check=[CheckResult(checks, "1 failed.", "/data/check.txt")])
    page = open_window("rig", transport=script).page("rig")
    with qtbot.waitSignal(page.tasks.tested, timeout=PATIENCE_MS):
        page.findings.self_test_button.click()
    sheet = page.self_test_sheet
    sheet.copy_action.trigger()
    assert sheet.isVisible() and "/data/check.txt" in sheet.view.note.text()
    assert QGuiApplication.clipboard().text().splitlines()[:2] == ["1 failed.", "failed: GPU 0: <b>Wrong</b> sums."]


def test_unlocking_is_offered_and_not_asked_for_again_once_declined(qtbot, open_window):
    machine = made_up_machine()
    locked = MachineSample(0, unavailable={"bandwidth": Unavailable("It needs root.", "Pass --unlock.", "unlock")})
    script = Script(monitor=[*scenes.events_of(machine, 0), locked])
    page = open_window("rig", transport=script).page("rig")
    qtbot.waitUntil(page.missing.unlock_button.isVisible, timeout=PATIENCE_MS)
    page.missing.unlock_button.click()
    qtbot.waitUntil(lambda: not page.watcher.is_unlocked, timeout=PATIENCE_MS)
    assert script.started[-1] == ["monitor", "--json", "--examine", "--unlock"]


def test_a_llama_server_that_the_window_starts_is_watched(qtbot, open_window):
    script = Script(monitor=[MachineSample(0)], serve=[Serving("http://127.0.0.1:1", pid=4242)])
    page = open_window("rig", transport=script).page("rig")
    page.context.host.run(Command("Serving", ["serve"], Result, Lane.SERVING, (Serving,)))
    qtbot.waitUntil(lambda: page.machine.picker.currentText() == "4242", timeout=PATIENCE_MS)
    assert script.started[-1][-1] == "--pid=4242"


@pytest.mark.parametrize(("drawing_seconds", "drawings"), [(0.01, 10), (0.04, 5), (1, 2)])
def test_a_costly_page_is_drawn_less_often(page, monkeypatch, drawing_seconds, drawings):
    drawn = []
    monkeypatch.setattr(time, "thread_time", lambda: len(drawn) * drawing_seconds)
    page.watcher.changed.connect(lambda: drawn.append(True))
    for second in range(10):
        page.watcher.take(MachineSample(second))
    assert len(drawn) == drawings and len(list(page.watcher.watch.last_hour())) == 10


def test_a_hidden_page_keeps_its_samples_and_draws_nothing(page):
    machine = made_up_machine()
    feed(page, machine, 1)
    shown = page.tiles.tiles[0].figure
    page.hide()
    page.watcher.take(scenes.sample_at(machine, 1))
    assert page.tiles.tiles[0].figure is shown
    page.show()
    assert page.tiles.tiles[0].figure.value == "11.3"


@pytest.mark.parametrize("key", [*TREES, *EXPECTED])
def test_every_part_of_a_machine_has_a_place_of_its_own_at_any_size(qtbot, key):
    topology = read_topology(root_of(key))
    busy = Watch()
    for event in scenes.events_of(topology, 3):
        busy.take(event)
    machine_map = MachineMap()
    qtbot.addWidget(machine_map)
    machine_map.resize(997, 580)
    for scene in (Scene(topology, MachineSample(0), origin="capture"), busy.scene()):
        for size in MAP_SIZES:
            arranged = arrange(scene, size)
            whole = QRectF(0, 0, size.width() + 1, max(size.height(), arranged.least_height) + 1)
            parts = [part for part in arranged.parts if part.place]
            areas = [QRectF(part.area.topLeft() * arranged.scale, part.area.size() * arranged.scale) for part in parts]
            assert all(area.height() >= 10 and whole.contains(area) for area in areas)
            assert not any(one.intersects(other) for one, other in itertools.combinations(areas, 2))
        wanted = {f"node {node.id}" for node in topology.host_nodes} | {f"gpu {gpu.bus_id}" for gpu in topology.gpus}
        assert wanted <= {part.place for part in parts}
        machine_map.show_scene(scene, advice_of(scene))
        machine_map.grab()
