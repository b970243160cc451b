import select
import socket

import numpy as np
import psutil
import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QPushButton

from rigtune.app.state.chat import Chat, ChatOptions, Turn, TurnState
from rigtune.app.state.server import Phase, ServerState
from rigtune.app.window.pages.serve.turn_view import TurnView
from rigtune.engine.base.events import ExpertRates, ExpertUse, Requests, RequestStatus, Sample, Serving
from rigtune.engine.model.file import open_model
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.store.profile import ModelIdentity, Profile
from rigtune.widgets.parts.cards import Card
from support.llama import REAL_SERVER, needs_real_server
from support.models import DATA, write_scripted_model
from support.window import PATIENCE_MS, wait_until_idle


@pytest.fixture
def window(open_window):
    window = open_window("serve")
    window.page("serve").bar.port.setValue(0)
    yield window
    window.close()


def profile_of(path, **fields):
    identity = ModelIdentity("m", open_model(path).fingerprint, str(path))
    return Profile(model=identity, settings={"threads": 1, "context": 256}, **fields)


def answer(qtbot, page):
    qtbot.waitUntil(lambda: not page.chat.chat.open_turn, timeout=PATIENCE_MS)
    return page.chat.chat.turns[-1]


def kill_child(has_word):
    (child,) = (child for child in psutil.Process().children(recursive=True) if has_word in child.cmdline())
    child.kill()


def test_a_profile_is_served_and_answers_and_its_death_keeps_the_chat(qtbot, window, chat_model):
    page = window.page("serve")
    tune = window.open_page("tune")
    tune.show_profile(profile_of(chat_model), "")
    for button in (tune.serve_button, page.chat.suggestions[0]):  # two clicks lead from a verdict to an answer
        assert button.isVisible()
        button.click()
    turn = answer(qtbot, page)
    assert (turn.state, turn.error) == (TurnState.DONE, "")
    page.bar.copy_button.click()
    address = QGuiApplication.clipboard().text()
    assert address == f"{page.server.state.serving.url}/v1"
    assert address in page.connection.code.text
    assert "Rigtune, tuned" in page.bar.detail.text()

    qtbot.waitUntil(lambda: page.server.state.requests.answered == 1, timeout=PATIENCE_MS)
    assert [page.requests.table.text(0, column) for column in range(3)] == [
        "✓ Done",
        "Rigtune",
        str(turn.answer.prompt_tokens),
    ]
    qtbot.waitUntil(page.experts.heat_map.isVisible, timeout=PATIENCE_MS)
    heat = page.experts.heat_map.heat
    used = open_model(chat_model).metadata["qwen3moe.expert_used_count"]
    assert heat.use.sum(axis=1) == pytest.approx(used, abs=0.02)
    assert not heat.on_gpus

    kill_child("serve")
    qtbot.waitUntil(lambda: page.bar.start_button.isVisible(), timeout=PATIENCE_MS)
    assert page.bar.headline.text() == "The server failed"
    assert "ended unexpectedly" in page.problem.message.text()
    assert [view.turn for view in page.chat.views] == [turn]


@needs_real_server
def test_llama_server_is_served_and_its_last_lines_are_shown(qtbot, window, tmp_path, monkeypatch):
    monkeypatch.setenv("RIGTUNE_API_KEY", "sesame")
    page = window.page("serve")
    path = write_scripted_model(tmp_path / "m.gguf", ["**Good**", "▁day"])
    window.context.serve(profile_of(path, backend="llama.cpp", llama=LlamaCommand(program=REAL_SERVER)))
    qtbot.keyClicks(page.chat.composer.field, "Hello")
    qtbot.keyClick(page.chat.composer.field, Qt.Key.Key_Return)
    turn = answer(qtbot, page)
    assert (turn.text, turn.error) == ("**Good** day", "")
    qtbot.waitUntil(lambda: page.chat.views[0].speed.isVisible())
    assert page.chat.views[0].answer.blocks[0].toPlainText() == "Good day"
    assert "RIGTUNE_API_KEY" in page.connection.code.text
    assert not page.experts.isVisible()

    qtbot.waitUntil(lambda: page.server.state.requests.answered == 1, timeout=PATIENCE_MS)
    (request,) = page.server.state.requests.recent
    assert (request.prompt_tokens, request.reused_tokens) == (turn.answer.prompt_tokens, turn.answer.reused_tokens)

    kill_child("--metrics")
    qtbot.waitUntil(page.last_lines.isVisible, timeout=PATIENCE_MS)
    assert "llama-server was killed" in page.problem.message.text()
    assert "slot" in page.last_lines.text


def test_a_question_says_why_its_server_did_not_start(qtbot, window):
    page = window.page("serve")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        page.bar.port.setValue(taken.getsockname()[1])
        page.chat.ask("Hello")
        assert answer(qtbot, page).error == "The server did not start."
    assert "Address already in use" in page.problem.message.text()
    assert page.chat.views[0].retry_button.isVisible()


def test_stop_ends_an_answer_that_hangs_and_keeps_its_words(qtbot, window):
    page = window.page("serve")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        page.server.state.phase = Phase.STARTING
        page.server.state.hear(Serving(f"http://127.0.0.1:{listener.getsockname()[1]}"))
        page.chat.ask("Hello")
        qtbot.waitUntil(lambda: bool(select.select([listener], [], [], 0)[0]), timeout=PATIENCE_MS)
        connection, _ = listener.accept()
        with connection:
            connection.sendall(b'HTTP/1.0 200 OK\r\n\r\ndata: {"choices": [{"delta": {"content": "Half"}}]}\n\n')
            qtbot.waitUntil(lambda: bool(page.chat.views[0].answer.blocks), timeout=PATIENCE_MS)
            page.chat.composer.stop_button.click()
            qtbot.waitUntil(lambda: not window.host.jobs, timeout=PATIENCE_MS)
    view = page.chat.views[0]
    assert (view.turn.text, view.remark.text()) == ("Half", "Stopped")
    page.chat.new_button.click()
    assert page.chat.suggestions[0].isVisible()


def test_reasoning_is_folded_until_it_is_asked_for(qtbot):
    qtbot.addWidget(view := TurnView(Turn("<b>Why</b>", TurnState.ASKED, reasoning="<i>Hm</i>"), print))
    view.show()
    assert (view.fold.text(), view.reasoning.isVisible()) == ("Thinking…", False)
    view.fold.click()
    assert (view.reasoning.toPlainText(), view.reasoning.isVisible()) == ("<i>Hm</i>", True)


def test_a_turn_without_an_answer_is_not_sent_again():
    turns = [Turn("a", TurnState.STOPPED, text="b"), Turn("c", TurnState.FAILED), Turn("d")]
    chat = Chat(turns, ChatOptions("Be brief.", 0.0, thinks=False))
    assert [message.content for message in chat.messages()] == ["Be brief.", "a", "b", "d"]
    assert chat.options.flags() == ["--no-thinking", "--temperature=0"]


def test_the_chats_own_request_is_followed_among_nameless_ones():
    first, second = (RequestStatus(number=number, protocol=None, state="writing", seconds=1) for number in (1, 2))
    state = ServerState(requests=Requests([first], [], []))
    assert state.chat_request(None, is_writing=False) is None
    assert state.chat_request(None, is_writing=True) == first
    state.hear(Requests([second, first], [], []))
    assert state.chat_request(None, is_writing=True) is None
    assert state.chat_request(first, is_writing=True) == first


def show_a_busy_server(page):
    use = np.zeros((3, 8), "<u2")
    use[:, 5] = 900
    writing = RequestStatus(
        number=1, protocol="chat", state="writing", seconds=9, prompt_tokens=4000, reused_tokens=3000, decode_tps=20
    )
    waiting = RequestStatus(number=2, protocol="chat", state="waiting", seconds=4, client="<b>x")
    page.server.state.phase = Phase.STARTING
    for event in (
        Serving("http://127.0.0.1:8080", "m", 32768, has_experts=True),
        Sample(0, 20, None, "", ExpertRates(0.9, {1: 0.9}, 0, 1e9, "measured")),
        ExpertUse([1, 2, 3], use.tobytes(), (use > 0).tobytes(), [0, 0, 1]),
        Requests([writing], [waiting], [], 5),
    ):
        page.server.state.hear(event)
    page.server.changed.emit()


def test_requests_and_experts_are_shown_as_reported(window):
    page = window.page("serve")
    show_a_busy_server(page)
    rows = [[page.requests.table.text(row, column) for column in (0, 1, 3, 5)] for row in range(2)]
    assert rows == [["● Writing", "#1", "75%", "20.0 tok/s"], ["○ Waiting", "<b>x", "\N{EN DASH}", "for 4 s"]]
    assert (page.bar.stats["prompt"].mark.basis, page.trend.figure.text()) == ("unavailable", "90%")
    heat_map = page.experts.heat_map
    heat_map.grab()
    corner = heat_map.cells.bottomLeft() + QPointF(1, -1)
    assert heat_map.tip_at(corner) == "Layer 3, expert 5\nChosen by 90.0% of recent tokens\nCached on GPU 1"
    page.experts.views.choose("number")
    assert heat_map.tip_at(corner) == "Layer 3, expert 0\nChosen by 0.0% of recent tokens"


@pytest.mark.parametrize("size", [(1024, 640), (1366, 768), (2560, 1440)], ids=str)
def test_nothing_is_clipped_or_overlaps(qtbot, window, size):
    page = window.page("serve")
    show_a_busy_server(page)
    window.resize(*size)
    for panel in page.panels.buttons:
        page.panels.choose(panel)
        qtbot.wait(1)
        for _ in range(8):  # each level of layouts settles in a pass of its own
            QGuiApplication.processEvents()
        assert page.size() == page.parentWidget().size()
        cards = [card for card in page.findChildren(Card) if card.isVisible()]
        areas = [card.rect().translated(card.mapTo(page, card.rect().topLeft())) for card in cards]
        assert all(page.rect().contains(area) for area in areas)
        assert not any(one.intersects(other) for index, one in enumerate(areas) for other in areas[:index])
        for button in page.findChildren(QPushButton):
            assert not button.isVisible() or button.width() >= button.sizeHint().width(), button.text()


def test_a_trace_is_studied_and_a_bad_one_is_named(qtbot, window):
    card = window.page("serve").experts
    card.study(["--trace", str(DATA / "traces" / "granite.npy")])
    wait_until_idle(qtbot, window)
    assert card.sizes.isVisible()
    assert card.sizes.table.text(1, 3) == "0.0%"
    card.views.choose("use")
    assert card.heat_map.heat.use.shape == (24, 32)
    card.study(["--trace", __file__])
    wait_until_idle(qtbot, window)
    assert "malformed" in card.problem.message.text()
    assert card.record_button.isEnabled()
