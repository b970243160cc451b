from support.models import DATA
from support.window import wait_until_idle


def test_the_experts_page_draws_a_trace_and_names_a_bad_one(qtbot, open_window):
    window = open_window()
    page = window.open_page("serve").experts
    page.study(["--trace", str(DATA / "traces" / "granite.npy")])
    wait_until_idle(qtbot, window)
    assert page.charts.image.image.shape == (24, 32) and page.table.item(1, 3).text() == "0.0%"
    page.study(["--trace", __file__])
    wait_until_idle(qtbot, window)
    assert "malformed" in page.problem.message.text() and page.record_button.isEnabled()
