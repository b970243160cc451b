"""`hf:` names, against a stand-in for the hub on the loopback interface."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.commands import events_of, refusal_of
from support.models import random_model


@pytest.fixture
def hub(tmp_path):
    """The environment in which the hub has owner/repo, with a model of three shards in its folder q/."""
    random_model().write(tmp_path / "m.gguf", split_max_tensors=8)
    files = {f"/owner/repo/resolve/main/q/{path.name}": path.read_bytes() for path in tmp_path.glob("m-*")}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            data = files.get(self.path, b"")
            self.send_response(200 if data else 404)
            if not data:
                self.send_header("X-Error-Code", "EntryNotFound" if "/owner/repo/" in self.path else "RepoNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        kept = {name: value for name, value in os.environ.items() if "HF_" not in name and "PROXY" not in name.upper()}
        yield kept | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
        server.shutdown()


def test_one_shard_fetches_all_with_progress(hub):
    *progress, result = events_of("inspect", "hf:owner/repo/q/m-00002-of-00003.gguf", env=hub)
    finished = {event["stage"] for event in progress if event["done"] == event["total"]}
    assert finished == {f"Downloading m-0000{number}-of-00003.gguf" for number in (1, 2, 3)}
    assert result["embedded_support"] and len(result["files"]) == 3


def test_a_model_that_is_already_here_is_not_fetched(hub, tmp_path):
    name = "hf:owner/repo/q/m-00001-of-00003.gguf"
    variables = hub | {"LLAMA_CACHE": str(tmp_path)}
    moved = variables | {"RIGTUNE_CACHE": str(tmp_path / "big")}
    assert events_of("inspect", name, env=moved)[-1]["files"][0].startswith(f"{tmp_path}/big/huggingface/")
    offline = variables | {"HF_HUB_OFFLINE": "1"}
    assert len(events_of("inspect", name, env=offline | {"LLAMA_CACHE": str(tmp_path / "big/huggingface")})) == 1
    for shard in tmp_path.glob("m-*"):
        shard.rename(tmp_path / f"owner_repo_q_{shard.name}")
    assert events_of("inspect", name, env=offline)[0]["files"][2] == f"{tmp_path}/owner_repo_q_m-00003-of-00003.gguf"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf:owner/repo", "hf:OWNER/REPO/FILE"),
        ("hf:owner/other/m.gguf", "has no owner/other"),
        ("hf:owner/repo/m.gguf", "has no file m.gguf"),
    ],
)
def test_a_wrong_name_is_explained(hub, name, cause):
    assert cause in refusal_of("inspect", name, env=hub)
