import subprocess

from PySide6.QtWidgets import QFileDialog

from rigtune.engine.machine.sysfs import LIVE_ROOT
from support import scenes
from support.machines import root_of, udev_slots, write_two_sockets
from support.window import PATIENCE_MS, wait_until_idle


def test_the_machine_page_measures_bandwidth(qtbot, open_window):
    window = open_window("rig")
    page = window.page("rig").machine
    assert "NUMA node" in page.summary.text()
    assert page.bandwidth.matrix.item(0, 1).text() == "not measured"
    assert "Press Measure this machine" in page.findings.unchecked.text()
    page.measure_button.click()
    wait_until_idle(qtbot, window)
    assert page.bandwidth.matrix.item(0, 1).text().endswith(" ns")
    assert "GB/s in all" in open_window("rig", LIVE_ROOT).page("rig").machine.total.text()  # it is remembered


def test_four_sockets_get_every_link_and_no_clean_bill(open_window):
    page = open_window("rig", root_of("four-sockets")).page("rig").machine
    links = [part.caption for part in page.map.parts if "⟷" in part.caption]
    assert len(links) == 6 and "1 ⟷ 3: distance 22" in links
    assert page.findings.summary.text().startswith("Incomplete: ")
    assert "Memory channels, not checked" in page.findings.unchecked.text() and page.findings.unchecked.isVisible()


def test_a_capture_is_drawn_and_cannot_be_measured(open_window):
    page = open_window("rig", root_of("epyc-2s-8node")).page("rig").machine
    assert "2 sockets, 48 cores (96 threads), 8 NUMA nodes" in page.summary.text()
    assert page.bandwidth.matrix.rowCount() == 8 and not page.measure_button.isEnabled()


def test_the_map_shows_slots_and_gpu_links_above_the_findings(open_window, tmp_path):
    slots = udev_slots(P1_DIMMA1=32, P1_DIMMB1=0, P2_DIMMA1=32, P2_DIMMB1=32)
    page = open_window("rig", write_two_sockets(tmp_path, slots)).page("rig").machine
    parts = {part.caption: part for part in page.map.parts}
    assert "GPU 1\nMade-up GPU\nPCIe 3 x16" in parts and len(page.findings.cards) == 3
    parts["DIMMs: 1 of 2 slots, 1 of 2 channels, 2133 MT/s"].click()
    assert "P1_DIMMB1: empty" in page.details.text()


def test_the_live_page_explains_what_is_missing_and_outlives_a_process(qtbot, open_window):
    rig = open_window("rig").page("rig")
    rig.views.choose("charts")
    page = rig.live
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        page.picker.setEditText(str(child.pid))
        page.watch()
        qtbot.waitUntil(page.process.isVisible, timeout=PATIENCE_MS)
    qtbot.waitUntil(lambda: "Not watching" in page.headline.text(), timeout=PATIENCE_MS)
    assert "has ended" in page.news.text() and "No model is being watched" in page.charts.panels["decode"].note.text()
    assert page.tallies.of_panel("process")


def test_the_live_page_draws_pauses_and_exports(qtbot, open_window, tmp_path, monkeypatch):
    rig = open_window("rig").page("rig")
    rig.views.choose("charts")
    page = rig.live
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
