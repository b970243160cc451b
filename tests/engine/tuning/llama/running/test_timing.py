"""Reaching a depth once, several clients, and a user's text."""

import json
import time
from pathlib import Path

import pytest

from rigtune.engine.measuring.speeds import Traffic, Workload
from rigtune.engine.tuning.llama.running.saved_depth import SavedDepths
from rigtune.engine.tuning.llama.running.server import TrialError
from rigtune.engine.tuning.llama.running.timing import Timing
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.workloads.texts import Texts

AGENTS = Workload(40, 8, 1000, Traffic(name="agent", read_tokens=1, written_tokens=1, clients=3))


class SlotServer:
    """Counts the tokens that it reads. One that cannot go back starts afresh when a prompt parts from its slot."""

    def __init__(self, folder, goes_back=True):
        self.read_tokens = 0
        self._folder = folder
        self._goes_back = goes_back
        self._slots = {}

    def post(self, path, body, deadline):
        if path == "/tokenize":
            return {"tokens": list(body["content"].encode())}
        if path.startswith("/slots"):
            slot = int(path[len("/slots/")])
            file = Path(self._folder, body["filename"])
            if path.endswith("save"):
                return file.write_text(json.dumps(self._slots[slot]))
            self._slots[slot] = json.loads(file.read_text())
            return {"n_restored": len(self._slots[slot])}
        held = self._slots.get(body["id_slot"], [])
        prompt = self._slots[body["id_slot"]] = body["prompt"]
        shared = next((n for n, token in enumerate(held) if prompt[n : n + 1] != [token]), len(held))
        read = len(prompt) - (shared if self._goes_back or shared == len(held) else 0)
        self.read_tokens += read
        timings = {"prompt_n": read, "prompt_ms": 1, "predicted_n": body["n_predict"], "predicted_ms": 100}
        return {"content": "", "timings": timings}


@pytest.mark.parametrize(("goes_back", "depths_read"), [(True, [1, 0]), (False, [2, 1])])
def test_a_depth_is_read_once_for_all_slots_and_servers(goes_back, depths_read):
    saved = SavedDepths()
    servers = [SlotServer(saved.folder, goes_back) for _ in range(2)]
    for threads, server in enumerate(servers, 1):
        timing = Timing(server, LlamaSettings(threads=threads), Texts(), saved)
        for number in (1, 2):
            timing.prompt_tps(AGENTS, number, False)
            assert timing.decode_tps(AGENTS, number, False) == 3 * 8 / 0.1
    assert [server.read_tokens // 1000 for server in servers] == depths_read
    assert all(path.is_symlink() for path in saved.folder.iterdir())  # so that a killed tuner leaves no text


def test_a_restore_whose_answer_is_lost_costs_seconds_and_no_trial():
    class Forgetful(SlotServer):
        def post(self, path, body, deadline):
            answer = super().post(path, body, deadline)
            if path.endswith("restore"):
                assert deadline < time.monotonic() + 10
                raise TrialError("llama-server hung")
            return answer

    saved = SavedDepths()
    server = Forgetful(saved.folder)
    timing = Timing(server, LlamaSettings(), Texts(), saved)
    timing.deadline = time.monotonic() + 600
    assert timing.decode_tps(AGENTS, 1, False) == 3 * 8 / 0.1 and server.read_tokens < 2000


def test_a_servers_words_are_dropped_when_they_may_quote_the_user():
    class Refusing:
        def post(self, path, body, deadline):
            raise TrialError("llama-server ended while answering", "error near swordfish")

    for texts, is_quoted in ((Texts(), True), (Texts(["swordfish"]), False)):
        with pytest.raises(TrialError, match="ended while answering") as failure:
            Timing(Refusing(), LlamaSettings(), texts, None).prompt_tps(Workload(), 1, False)
        assert ("swordfish" in str(failure.value)) == is_quoted
