"""`hf:` names, searches and downloads, against a stand-in for the hub on the loopback interface."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.machine.topology import read_topology
from support.commands import events_in_process, events_of, free_port
from support.models import DATA, random_model
from support.predicting import made_up_rates, remember, write_header

NAME = "hf:owner/repo/q/m-00001-of-00003.gguf"


@pytest.fixture
def shards(hub, tmp_path):
    """The hub has owner/repo, with a model of three shards in its folder q/."""
    random_model().write(tmp_path / "m.gguf", split_max_tensors=8)
    paths = sorted(tmp_path.glob("m-*"))
    hub.add("owner/repo", *paths, folder="q/")
    return [path.read_bytes() for path in paths]


def result(*arguments):
    return events_in_process(*arguments)[-1]


def downloaded():
    first = Path(result("download", NAME)["path"])
    return [path.read_bytes() for path in sorted(first.parent.iterdir())]


def break_off(hub, allowance_bytes):
    hub.allowance_bytes = allowance_bytes
    with pytest.raises(RigtuneError, match="out of reach"):
        result("download", NAME)
    hub.allowance_bytes = None


def test_one_shard_fetches_all_with_progress(shards):
    *progress, described = events_in_process("inspect", "hf:owner/repo/q/m-00002-of-00003.gguf")
    finished = {event["stage"] for event in progress if event["done"] == event["total"]}
    assert finished == {f"Downloading m-0000{number}-of-00003.gguf" for number in (1, 2, 3)}
    assert described["embedded_support"] and len(described["files"]) == 3
    cache = huggingface_hub.scan_cache_dir()
    assert (cache.warnings, cache.size_on_disk) == ([], sum(map(len, shards)))


def test_a_model_that_is_already_here_is_not_fetched(hub, shards, tmp_path, monkeypatch):
    moved = os.environ | {"RIGTUNE_CACHE": str(tmp_path / "big")}
    assert events_of("inspect", NAME, env=moved)[-1]["files"][0].startswith(f"{tmp_path}/big/huggingface/")
    hub.repositories.clear()
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "big/huggingface"))
    assert len(events_in_process("inspect", NAME)) == 1
    for shard in tmp_path.glob("m-*"):
        shard.rename(tmp_path / f"owner_repo_q_{shard.name}")
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path))
    assert result("inspect", NAME)["files"][2] == f"{tmp_path}/owner_repo_q_m-00003-of-00003.gguf"


@pytest.mark.parametrize("command", ["inspect", "predict"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf:owner/repo", "hf:OWNER/REPO/FILE"),
        ("hf:owner/repo/../m.gguf", "hf:OWNER/REPO/FILE"),
        ("hf:owner/other/m.gguf", "has no owner/other"),
        ("hf:owner/repo/m.gguf", "has no file m.gguf"),
        ("hf:owner/locked/m.gguf", "is gated"),
    ],
)
def test_a_wrong_name_is_explained(hub, shards, command, name, cause):
    hub.add("owner/locked")
    hub.gated.add("owner/locked")
    with pytest.raises(InputError, match=cause):
        result(command, name)


def test_a_download_that_broke_off_is_listed_and_resumed_with_no_byte_twice(hub, shards):
    break_off(hub, len(shards[0]) + 5000)
    (unfinished,) = result("models")["unfinished"]
    assert (unfinished["name"], unfinished["done_bytes"]) == (NAME, len(shards[0]) + 5000)
    hub.piece_bytes = 20_000  # connections that break, but bring something each
    assert downloaded() == shards
    assert hub.sent_bytes == sum(map(len, shards))
    listed = result("models")
    assert listed["unfinished"] == []
    assert [(entry["source"], entry["shards"]) for entry in listed["models"]] == [("huggingface", 3)]


def test_a_mirror_that_ignores_ranges_still_gives_the_right_bytes(hub, shards):
    break_off(hub, 5000)
    hub.honours_ranges = False
    assert downloaded() == shards


def test_discarding_leaves_nothing_but_what_another_revision_has(hub, shards, home):
    break_off(hub, len(shards[0]) + len(shards[1]) + 100)
    repository = home / ".cache/huggingface/hub/models--owner--repo"
    older = repository / "snapshots/older/kept.gguf"
    older.parent.mkdir()
    older.symlink_to(next(repository.glob("snapshots/*/q/m-00002*")).resolve())
    assert result("download", NAME, "--discard")["path"] is None
    assert [path.read_bytes() for path in repository.glob("blobs/*")] == [shards[1]]
    with pytest.raises(InputError, match="not an unfinished download"):
        result("download", NAME, "--discard")


def test_a_note_of_the_first_format_is_read(home):
    shutil.copytree(DATA / "library/downloads", home / ".cache/rigtune/downloads")
    assert [each["shard_bytes"] for each in result("models")["unfinished"]] == [[4000, 3000]]


def test_damaged_bytes_are_not_kept(hub, shards):
    hub.garbles = True
    with pytest.raises(RigtuneError, match="checksum"):
        downloaded()
    hub.garbles = False
    assert downloaded() == shards


def test_a_full_disk_is_refused_before_any_byte(hub, shards, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(RigtuneError, match=r"disk is too full.*1000 bytes free"):
        downloaded()
    assert hub.sent_bytes == 0


def test_each_quant_is_predicted_from_its_header_as_the_file_would_be(hub, tmp_path):
    remember(made_up_rates(read_topology()))
    long_header = {"description": "x" * 100_000}
    paths = [
        write_header(tmp_path / f"Big-{kind}.gguf", layers=1, experts=4, kind=kind, whole=True, **long_header)
        for kind in ("Q8_0", "Q4_0")
    ]
    (tmp_path / "Big-Q2_K.gguf").write_text("<html>")
    (tmp_path / "mmproj-F16.gguf").write_text("")
    hub.add("owner/Big-GGUF", *tmp_path.glob("*.gguf"))
    hub.add("owner/Small-GGUF")
    assert [each["name"] for each in result("hub", "owner", "big")["repositories"]] == ["owner/Big-GGUF"]
    broken, small, large = result("hub", "owner/Big-GGUF")["models"]
    assert broken["error"].startswith("hf:owner/Big-GGUF/Big-Q2_K.gguf is an HTML page")
    assert (small["quant"], large["tensor_bytes"]) == ("Q4_0", paths[0].stat().st_size)
    assert hub.sent_bytes < paths[1].stat().st_size / 2
    on_disk = result("predict", paths[0], "--no-measure", "--placement", "row-split")
    assert large["prediction"]["decode_tps"] == on_disk["decode_tps"]
    assert result("predict", large["path"], "--no-measure", "--placement", "row-split") == on_disk
    hub.sent_bytes = 0
    assert result("hub", "owner/Big-GGUF")["models"][1:] == [small, large]
    assert hub.sent_bytes == len("<html>")


def test_with_no_network_the_hub_says_so_and_the_rest_works(shards, monkeypatch):
    downloaded()
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(RigtuneError, match="Cannot search: Hugging Face is out of reach"):
        result("hub", "qwen")
    assert len(result("models")["models"]) == 1
