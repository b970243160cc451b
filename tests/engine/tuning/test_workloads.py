"""Named workloads and files of requests, and how they are fitted to a server."""

import json

import pytest

from rigtune import InputError
from rigtune.app.cli.tune_workload import Server, fitted_workload
from rigtune.engine.model.file import open_model
from rigtune.engine.text.tokenizer import load_tokenizer
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.workloads import request_file
from rigtune.engine.tuning.workloads.request_file import read_requests
from rigtune.engine.tuning.workloads.texts import Texts

SYSTEM = {"role": "system", "content": "The password is swordfish. " * 40}
BODIES = [
    {"messages": [SYSTEM, {"role": "user", "content": f"{n} is a question. " * 8}], "max_tokens": 50} for n in "ABC"
]
LINES = [json.dumps(body) for body in BODIES]


@pytest.fixture
def read(tmp_path, chat_model):
    def read(content):
        (tmp_path / "w.jsonl").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_requests(str(tmp_path / "w.jsonl"), open_model(chat_model))

    return read


def test_what_requests_share_is_the_depth_and_the_rest_is_read(read, chat_model):
    def count(text):
        return len(load_tokenizer(open_model(chat_model)).encode(text))

    requests = read("\n".join(LINES))
    work = requests.workload
    assert work.depth == pytest.approx(count(SYSTEM["content"]), rel=0.15)
    assert work.depth + work.prompt_tokens == pytest.approx(count(requests.prompts[0]), abs=3)
    assert work.traffic.written_tokens == 50


@pytest.mark.parametrize(
    "saved", ["\ufeff" + "\n".join(LINES), "\r\n".join(LINES) + "\r\n", "\n \n".join(["", *LINES])]
)
def test_a_file_reads_alike_however_it_was_saved(read, saved):
    assert read(saved) == read("\n".join(LINES) + "\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"messages": [swordfish', "is not JSON"),
        (b'{"prompt": "swordfish"}', "is not a chat request: .*messages"),
        (b'{"messages": "swordfish"}', "is not a chat request"),
        (b'{"messages": []}', "is not a chat request"),
        (b'{"messages": [{"role": "user", "content": "swordfish \xff"}]}', "is not UTF-8"),
        (b'{"chat_template_kwargs": {"a": ' + b"[" * 100_000, "is nested too deeply"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_line_is_named_and_not_quoted(read, line, cause):
    with pytest.raises(InputError, match=f"^Line 3 of .*w.jsonl {cause}") as refusal:
        read(LINES[0].encode() + b"\n\n" + line)
    assert "swordfish" not in str(refusal.value)


def test_an_empty_or_huge_or_missing_file_is_refused(read, chat_model, monkeypatch):
    with pytest.raises(InputError, match="holds no request"):
        read("\n")
    with pytest.raises(InputError, match="neither chat, agent nor long"):
        read_requests("agents", open_model(chat_model))
    monkeypatch.setattr(request_file, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="larger than"):
        read(LINES[0])


def test_trials_read_the_end_of_a_request_until_the_file_changes(read, chat_model):
    requests = read("\n".join(LINES))
    texts = Texts.of(requests.workload, open_model(chat_model))
    turn = bytes(texts.turn(lambda text, opens: list(text.encode()), 7, True, 60, False))
    assert turn == b"7\n" + requests.prompts[1].encode()[-58:]
    read(LINES[0])
    with pytest.raises(InputError, match="has changed"):
        Texts.of(requests.workload, open_model(chat_model))


@pytest.mark.parametrize(
    ("options", "context", "depth", "clients"),
    [
        ([["--parallel", "4"]], 131072, 30_000, 4),
        ([["--parallel", "2"]], 16384, 8192 - 640 - 128, 2),
        ([["--parallel", "4"], ["--kv-unified"]], 65536, 30_000, 2),
    ],
)
def test_a_workload_is_cut_to_the_users_slots_and_context(chat_model, options, context, depth, clients):
    notices = []
    server = Server(LlamaCommand(program="llama-server", options=options), context)
    work = fitted_workload("agent", {}, None, 2**20, [server], open_model(chat_model), notices.append)
    assert (work.depth, work.prompt_tokens, work.clients) == (depth, 640, clients)
    assert bool(notices) == (clients < 4)
