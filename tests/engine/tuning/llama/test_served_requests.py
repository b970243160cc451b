import os
from contextlib import closing

import pytest

from rigtune.engine.tuning.llama.running.server_log import ServerLog
from rigtune.engine.tuning.llama.served.requests import RequestFollower

PROMPT = "prompt eval time =     100.00 ms /    20 tokens (    5.00 ms per token,   200.00 tokens per second)"
ANSWER = "       eval time =     500.00 ms /    10 tokens (   50.00 ms per token,    20.00 tokens per second)"
TIMING = "slot print_timing: id  0 | task 7 | "
RELEASE = "slot      release: id  0 | task 7 | stop processing: n_tokens = 109, truncated = 0"
LOGS = {
    "a line each": [TIMING + PROMPT, TIMING + ANSWER, RELEASE],
    "one message": [TIMING, PROMPT, ANSWER, RELEASE],
    "ik": ['INFO [release_slots] slot released | tid="1" id_slot=0 id_task=7 n_past=109', TIMING, PROMPT, ANSWER],
}


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
def test_a_request_that_no_poll_saw_is_read_from_the_log(log):
    follower = RequestFollower()
    follower.read_log(log[:1])
    follower.read_log(log[1:])
    listing = follower.listing([], 0)
    (request,) = listing.recent
    assert (request.state, request.prompt_tokens, request.reused_tokens) == ("answered", 100, 80)
    assert (request.generated_tokens, request.prompt_tps, request.decode_tps) == (10, 200, 20)
    assert listing.answered == 1


def slot(written):
    counts = {"n_prompt_tokens_cache": 80, "n_prompt_tokens_processed": 20}
    return {"id_task": 7, "is_processing": True, "next_token": [{"n_decoded": written}], **counts}


def test_a_request_is_followed_until_its_client_leaves():
    follower = RequestFollower()
    idle = {"id": 1, "is_processing": False}
    first = follower.listing([slot(0), idle], 2)
    assert [request.state for request in (*first.running, *first.waiting)] == ["reading", "waiting", "waiting"]
    assert follower.listing([slot(3), idle], 1).running[0].decode_tps is None
    (running,) = follower.listing([slot(9), idle], 0).running
    assert (running.number, running.state, running.prompt_tokens, running.reused_tokens) == (1, "writing", 100, 80)
    assert running.decode_tps > 0
    follower.read_log([RELEASE])
    follower.read_log([])
    last = follower.listing([idle], 0)
    assert [(request.state, request.generated_tokens) for request in last.recent] == [("abandoned", 9)]
    assert not (last.running or last.waiting or last.answered)


def test_a_long_log_gives_each_line_once_and_keeps_only_its_end():
    lines = [f"line {number}" for number in range(20_000)]
    text = "\n".join(lines).encode() + b"\n"
    taken = []
    with closing(ServerLog()) as log:
        for at in range(0, len(text), 7001):
            os.write(log.fileno(), text[at : at + 7001])
            taken += log.take_lines()
        assert taken == lines
        assert len(log.text()) < 20_000
        assert log.text().endswith("line 19999\n")
