from contextlib import closing
from pathlib import Path

import psutil
import pytest

from rigtune.app.hosts.ssh import Ssh
from rigtune.app.state.server import Phase
from rigtune.app.window.window import Window
from rigtune.engine.tuning.store.profile import ModelIdentity, Profile
from support.models import write_scripted_model
from support.window import PATIENCE_MS

pytestmark = pytest.mark.system


def test_a_remote_server_is_started_asked_and_stopped(sshd, qtbot, tmp_path):
    path = write_scripted_model(tmp_path / "it's $HOME.gguf", ["<think>", "Hm.", "</think>", "Yes"])
    with closing(Ssh("rig")) as transport:
        qtbot.addWidget(window := Window(Path("/"), transport))
        window.show()
        page = window.open_page("serve")
        page.bar.port.setValue(0)
        window.context.serve(Profile(model=ModelIdentity("m", "", str(path)), settings={"threads": 1}))
        page.chat.ask("Is it `late`; $HOME?")
        qtbot.waitUntil(lambda: not page.chat.chat.open_turn, timeout=PATIENCE_MS)
        (turn,) = page.chat.chat.turns
        assert (turn.reasoning, turn.text, turn.error) == ("Hm.", "Yes", "")
        port = int(page.server.state.serving.url.rpartition(":")[2])
        assert page.connection.code.text.endswith(f"ssh -N -L {port}:127.0.0.1:{port} -- rig")

        page.bar.stop_button.click()
        qtbot.waitUntil(lambda: page.server.state.phase is Phase.STOPPED, timeout=PATIENCE_MS)
        assert not any(one.laddr.port == port and one.status == psutil.CONN_LISTEN for one in psutil.net_connections())
        window.close()
