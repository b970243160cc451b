"""Nothing is clipped or overlaps, and every control has a name, on every page and at every size."""

import pytest
from PySide6.QtWidgets import QApplication, QLabel

from rigtune.app.window.pages import PAGES
from rigtune.widgets.parts.buttons import Segmented
from support import tuning_scenes
from support.layout import SIZES, layout_faults, unnamed_controls
from support.window import PATIENCE_MS, Script, choose_model, wait_until_idle


def faults_at_every_size(window):
    faults = unnamed_controls(window)
    for size in SIZES:
        window.resize(*size)
        faults += [f"{size}: {fault}" for fault in layout_faults(window)]
        assert (window.width(), window.height()) == size
        window.grab()  # painting fails on an icon that does not exist
    return faults


def test_every_page_fits_in_each_of_its_views(qtbot, open_window, chat_model):
    for build in ("Rigtune 1", "Rigtune 2"):
        tuning_scenes.record(build)
    window = open_window()
    window.read_machine()
    choose_model(qtbot, window, chat_model)
    faults = []
    for name in PAGES:
        page = window.open_page(name)
        wait_until_idle(qtbot, window)
        faults += faults_at_every_size(window)
        for views in (each for each in page.findChildren(Segmented) if each.isVisible()):
            for view in list(views.buttons)[1:]:
                views.choose(view)
                faults += faults_at_every_size(window)
    assert faults == []
    assert [widget for widget in QApplication.topLevelWidgets() if widget.isVisible()] == [window]


@pytest.mark.parametrize("view", ["summary", "details", "trials"])
def test_a_result_with_every_finding_fits(qtbot, open_window, view):
    window = open_window("tune", transport=Script())
    page = window.page("tune")
    page.show_profile(tuning_scenes.profile_with_every_finding(), "Replayed from " + "/a/long/path" * 30)
    page.view.views.choose(view)
    qtbot.waitUntil(lambda: page.view.details.is_complete, timeout=PATIENCE_MS)
    assert faults_at_every_size(window) == []


def test_the_whole_form_fits_below_an_error(open_window):
    window = open_window("tune", transport=Script())
    setup = window.page("tune").setup
    setup.form.engine.choose("both")
    setup.form.workload.choose("file")
    setup.form.show_advanced.click()
    setup.show_failure("It does not fit. " * 20, "", "busy")
    window.problem.show_error("It cannot be read. " * 20)
    assert faults_at_every_size(window) == []


def test_the_check_sees_a_page_that_is_too_wide_and_a_label_that_is_cut(open_window):
    window = open_window("tune", transport=Script(), size=SIZES[0])
    narrow = QLabel("Longer than its room")
    narrow.setFixedWidth(20)
    for label in (narrow, QLabel("Wide " * 80)):
        window.page("tune").body.addWidget(label)
    assert [fault.rpartition(" ")[2] for fault in layout_faults(window)] == ["wide", "cut"]
