import pytest

from support.models import DATA
from support.window import PATIENCE_MS, choose_model, start_tuning, wait_until_idle


@pytest.mark.usefixtures("known_ceiling")
def test_stop_keeps_finished_trials_as_provisional(qtbot, open_window, chat_model):
    window = open_window()
    choose_model(qtbot, window, chat_model)
    start_tuning(window, prompt_tokens="2048")
    qtbot.waitUntil(lambda: len(window.page("tune").trials) > 1, timeout=PATIENCE_MS)
    window.footer.stop_button.click()
    wait_until_idle(qtbot, window)
    assert (
        window.page("tune").results.verdict.text().startswith("Provisional")
        and window.page("tune").results.trials.rowCount() > 1
    )
    assert window.page("tune").start_button.isEnabled()


def test_errors_appear_where_they_happen(qtbot, open_window, tmp_path):
    window = open_window()
    (tmp_path / "-empty.gguf").touch()
    choose_model(qtbot, window, tmp_path / "-empty.gguf")
    assert window.problem.isVisible() and "is empty" in window.problem.message.text()
    start_tuning(window, placement="mirorr")
    wait_until_idle(qtbot, window)
    assert (
        window.page("tune").problem.isVisible() and "Did you mean mirror?" in window.page("tune").problem.message.text()
    )


def test_a_saved_profile_is_labelled_replayed(open_window):
    page = open_window().page("tune").results
    page.open_profile(DATA / "profiles" / "format-1.toml")
    assert "Replayed from" in page.origin.text() and page.contenders.rowCount() == 2
    assert page.breakdown.plots["decode"][0].items
