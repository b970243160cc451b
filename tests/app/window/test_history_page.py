import sqlite3
from contextlib import closing

import pytest
from PySide6.QtCore import Qt

from rigtune.app.window.pages.tune.export_dialog import ExportDialog
from rigtune.engine.tuning.store.history import History
from support import tuning_scenes
from support.window import PATIENCE_MS, wait_until_idle


@pytest.fixture
def window(open_window):
    tuning_scenes.record("Rigtune 1", 9.5)
    tuning_scenes.record("Rigtune 2")
    tuning_scenes.record("Rigtune 2", state="stopped")
    tuning_scenes.record("Rigtune 2")
    with closing(sqlite3.connect(History().path)) as database, database:
        database.execute("UPDATE runs SET setup = 'junk' WHERE id = 4")
    return open_window("history")


def test_an_empty_history_points_to_the_tune_page(open_window):
    page = open_window("history").page("history")
    assert page.empty.isVisible() and not page.table.isVisible()


def test_runs_are_listed_sorted_compared_and_charted_by_build(window):
    page = window.page("history")
    table = page.table
    assert [table.text(row, 7) for row in range(4)] == ["Unreadable", "Stopped", "Faster", "Faster"]
    assert not page.buttons["Open"].isEnabled() and not page.buttons["Rerun"].isEnabled()
    plot = page.builds.decode.plot
    assert [point.y for point in plot.series[0].points] == [9.5, 35.7]
    assert [name for _, name in plot.x_ticks] == ["Rigtune 1", "Rigtune 2"]

    table.clearSelection()
    table.selectRow(1)
    with pytest.MonkeyPatch.context() as patch:
        started = []
        patch.setattr(type(window.page("tune")), "start", lambda page, arguments: started.append(arguments))
        page.buttons["Resume"].click()
    assert started == [["tune", "--resume=3"]]

    table.sortByColumn(4, Qt.SortOrder.DescendingOrder)
    assert [table.text(row, 4) for row in range(2)] == ["22.0 → 35.7", "22.0 → 9.5"]
    table.setSelectionMode(table.SelectionMode.MultiSelection)
    table.selectRow(0)
    table.selectRow(1)
    assert not page.comparison.isHidden() and "differ in build" in page.comparison.warning.message.text()


def test_a_run_opens_in_the_tune_page_and_is_exported_whole(qtbot, window):
    page = window.page("history")
    page.table.clearSelection()
    page.table.selectRow(2)
    page.buttons["Export…"].click()
    wait_until_idle(qtbot, window)
    dialog = page.findChild(ExportDialog)
    assert "[[measurements.trials]]" in dialog.preview.toPlainText()
    dialog.reject()
    page.buttons["Open"].click()
    qtbot.waitUntil(lambda: window.current == "tune", timeout=PATIENCE_MS)
    view = window.page("tune").view
    assert "run 2 of the history" in view.origin.text() and len(view.run.trials) == len(tuning_scenes.trials())


def test_a_delete_can_be_undone(qtbot, window):
    page = window.page("history")
    page.buttons["Delete"].click()
    wait_until_idle(qtbot, window)
    assert page.table.row_count() == 3
    page.buttons["Undo delete"].click()
    wait_until_idle(qtbot, window)
    assert page.table.row_count() == 4 and not page.buttons["Undo delete"].isVisible()
