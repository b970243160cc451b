"""The Models page, used as a person would, with the real commands behind it."""

import pytest
from PySide6.QtCore import QRectF, Qt
from PySide6.QtWidgets import QFileDialog, QMessageBox

from rigtune.app.cli.results.library import ModelsResult
from rigtune.app.state.library import Download, groups_of
from rigtune.engine.base.events import ignore
from rigtune.engine.base.settings import Settings
from rigtune.engine.library.assessing import Assessor
from rigtune.engine.library.entries import Entry, Measured, Place
from rigtune.engine.library.scan import grouped_entries, scan
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.model.file import open_model
from rigtune.engine.model.unfinished import Transfer
from rigtune.engine.tuning.prediction.rates.cards import Card
from support.layout import layout_faults, settle, unnamed_controls
from support.machines import made_up_machine
from support.predicting import made_up_rates, remember, tuned, write_header
from support.window import Script, wait_until_idle


def click_button_of(qtbot, view, quant):
    number, entry = next((n, row) for n, row in enumerate(view.rows) if getattr(row, "quant", None) == quant)
    button = view.button_area(QRectF(view.visualRect(view.model().index(number))), entry)
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=button.center().toPoint())


def test_a_folder_is_added_and_its_models_are_tuned_and_served(qtbot, open_window, home, tmp_path, monkeypatch):
    folder = tmp_path / "models"
    fast = write_header(folder / "<b>Big-Q4_0.gguf", kind="Q4_0", whole=True)
    slow = write_header(folder / "<b>Big-Q8_0.gguf", whole=True)
    (folder / "torn.gguf").write_text("GGUF")
    remember(made_up_rates(read_topology()))
    tuned(open_model(fast), Settings(threads=1), 90.0, 12.5, read_topology())
    window = open_window("models", size=(1024, 640))
    page = window.page("models")
    assert page.library.empty.isVisible() and str(home / ".ollama/models") in page.library.empty.message.text()
    settle()
    assert layout_faults(window) == []

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *arguments: str(folder))
    page.ask_for_folder()
    wait_until_idle(qtbot, window)
    models = page.library.models
    assert [getattr(row, "title", None) for row in models.rows] == ["<b>Big", None, None, "Cannot be read", None]
    assert (page.card.name.text(), page.card.figure.text(), page.card.mark.basis) == ("<b>Big", "12.5", "measured")
    assert "&lt;b&gt;Big" in models.model().index(1).data(Qt.ItemDataRole.ToolTipRole)
    assert page.minimumSizeHint().width() <= page.width() == page.parentWidget().width()
    assert not page.side.verticalScrollBar().isVisible()

    window.context.serve_wanted.disconnect()
    window.context.tune_wanted.disconnect()
    with qtbot.waitSignal(window.context.serve_wanted, timeout=60_000) as serving:
        page.card.serve_button.click()
    assert (serving.args[0].settings.threads, serving.args[0].model.path) == (1, str(fast))
    with qtbot.waitSignal(window.context.tune_wanted):
        click_button_of(qtbot, models, "Q8_0")
    assert window.context.state.model.value.name == str(slow)
    assert page.card.figure.text().startswith("≈") and page.card.upgrades.facts
    qtbot.keyClick(models, Qt.Key.Key_Down)  # past the heading
    assert "cut off" in page.card.note.text() and not page.card.tune_button.isVisible()


def test_a_quant_is_found_downloaded_and_resumed(qtbot, open_window, hub, tmp_path):
    remember(made_up_rates(read_topology()))
    path = write_header(tmp_path / "Big-Q8_0.gguf", layers=1, experts=4, whole=True)
    hub.add("owner/Big-GGUF", path)
    window = open_window("models")
    page = window.page("models")
    qtbot.keyClicks(page.hub.query, "big")
    qtbot.keyClick(page.hub.query, Qt.Key.Key_Return)
    wait_until_idle(qtbot, window)
    assert page.hub.quants.rows[0].prediction.decode_tps > 0

    hub.allowance_bytes = 2**21
    click_button_of(qtbot, page.hub.quants, "Q8_0")
    wait_until_idle(qtbot, window)
    (transfer,) = page.hub.transfers.values()
    assert "out of reach" in transfer.problem.text()
    assert page.library.models.rows[1].source == "hub"
    transfer.discard_button.click()
    page.findChild(QMessageBox).reject()
    hub.allowance_bytes = None
    transfer.resume_button.click()
    wait_until_idle(qtbot, window)
    assert not page.hub.transfers
    assert page.library.models.current.source == "huggingface" and page.card.tune_button.isVisible()


@pytest.mark.parametrize("size", [(1024, 640), (1280, 800), (2560, 1440)])
def test_nothing_is_clipped_on_eight_nodes_and_two_gpus(qtbot, open_window, home, size):
    write_header(home / f"{'A-very-long-name-' * 9}UD-Q8_K_XL.gguf", "novel", whole=True)
    cards = [Card(index, "RTX 3090", 24 * 2**30, 936e9, 17e12) for index in range(2)]
    rates = made_up_rates(made_up_machine(nodes_per_socket=4), cards=cards)
    entries = grouped_entries(scan([Place("folder", str(home))], ignore), Assessor(rates, None, [], ignore))
    paused = [Transfer(f"hf:a/b/{'long' * 30}-Q4_0.gguf", [2**35] * 3, 2**36)]
    library = ModelsResult(
        models=entries, places=[], unfinished=paused, bytes_per_second=1e11, disturbed=True, unmeasured=[]
    )
    window = open_window("models", transport=Script(models=[library]), size=size)
    page = window.page("models")
    assert page.library.models.rows[0].note.endswith("only llama.cpp runs it") and page.measure_button.isVisible()
    for tab in page.side.tabs.buttons:
        page.side.tabs.choose(tab)
        settle()
        assert (layout_faults(window), unnamed_controls(window)) == ([], [])


@pytest.mark.parametrize(("order", "names"), [("recent", "cab"), ("name", "abc"), ("speed", "bac"), ("size", "cba")])
def test_models_are_ordered_by_their_foremost_quant(order, names):
    def entry(name, size, time, tps, fits=True):
        measured = Measured(tps, None, None, 0, "embedded", "", None)
        facts = {"tensor_bytes": size, "modified_at": time, "fits": fits, "measured": measured}
        return Entry(path=f"{name}{size}", source="folder", model=name, **facts)

    entries = [entry("b", 5, 1, 9), entry("B", 7, 2, 1), entry("a", 6, 3, 5), entry("c", 8, 4, 99, fits=False)]
    assert "".join(group[0].model for group in groups_of(entries, None, order)) == names
    assert groups_of(entries, "ollama", order) == []


def test_a_downloads_speed_is_that_of_its_last_seconds():
    download = Download(Transfer("hf:a/b/c.gguf", [10_000], 0))
    download.start()
    for second in range(30):
        download.advance(Transfer("hf:a/b/c.gguf", [10_000], 10 * second + 90 * max(0, second - 20)), second)
    assert download.bytes_per_second == 100
