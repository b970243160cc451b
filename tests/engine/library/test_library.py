"""`rigtune models`, in a made-up home folder."""

import errno
import json
import os
import random
import shutil
from contextlib import suppress
from dataclasses import replace

import gguf
import msgspec
import pytest

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.files import json_bytes
from rigtune.engine.base.settings import Settings
from rigtune.engine.library import scan
from rigtune.engine.library.naming import name_and_quant
from rigtune.engine.library.summaries import Summary, summarise
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.model.file import open_model
from support.commands import events_in_process
from support.models import DATA, random_model, reference
from support.predicting import made_up_rates, remember, tuned, write_header

pytestmark = pytest.mark.usefixtures("home")


def listed(*arguments):
    return events_in_process("models", *arguments)[-1]["models"]


def model(path, **options):
    return write_header(path, **{"whole": True, "layers": 1} | options)


def ollama_model(store, manifest, digit, **options):
    blob = model(store / "blobs" / f"sha256-{digit * 64}", **options)
    layers = [
        {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digit * 64}"},
        {"mediaType": "application/vnd.ollama.image.template", "digest": f"sha256:{'f' * 64}"},
    ]
    (store / manifest).parent.mkdir(parents=True, exist_ok=True)
    (store / manifest).write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
    return blob


def test_each_programs_cache_is_found_and_quants_are_grouped(home):
    repository = home / ".cache/huggingface/hub/models--owner--Big-8B-GGUF"
    blob = model(repository / "blobs/0123", kind="Q4_0")
    for snapshot in ("aaaa", "bbbb"):
        (repository / "snapshots" / snapshot).mkdir(parents=True)
        (repository / "snapshots" / snapshot / "Big-8B-Q4_0.gguf").symlink_to(blob)
    (repository / ".no_exist/aaaa").mkdir(parents=True)
    (repository / ".no_exist/aaaa/missing.gguf").touch()
    model(home / ".cache/llama.cpp/owner_Big-8B-GGUF_Big-8B-Q5_0.gguf", kind="Q5_0")
    model(home / ".lmstudio/models/owner/Big-8B-GGUF/big-8b.Q8_0.gguf")
    model(home / ".lmstudio/models/owner/Big-8B-GGUF/mmproj-F16.gguf", architecture="clip")
    ollama_model(home / ".ollama/models", "manifests/registry.ollama.ai/library/big/8b", "1", kind="F16", name="Big 8B")
    assert [(each["model"], each["quant"], each["source"], each["where"]) for each in listed()] == [
        ("Big-8B", "Q4_0", "huggingface", "owner/Big-8B-GGUF"),
        ("Big-8B", "Q5_0", "llama.cpp", "~/.cache/llama.cpp"),
        ("Big-8B", "Q8_0", "lmstudio", "~/.lmstudio/models/owner/Big-8B-GGUF"),
        ("Big-8B", "F16", "ollama", "big:8b"),
    ]


@pytest.mark.parametrize(
    ("variable", "inner", "source"),
    [
        ("HF_HOME", "hub", "huggingface"),
        ("HF_HUB_CACHE", "", "huggingface"),
        ("HUGGINGFACE_HUB_CACHE", "", "huggingface"),
        ("RIGTUNE_CACHE", "huggingface", "huggingface"),
        ("XDG_CACHE_HOME", "huggingface/hub", "huggingface"),
        ("XDG_CACHE_HOME", "llama.cpp", "llama.cpp"),
        ("LLAMA_CACHE", "", "llama.cpp"),
    ],
)
def test_a_cache_that_a_variable_moves_is_found(tmp_path, monkeypatch, variable, inner, source):
    path = model(tmp_path / "moved" / inner / "m.gguf")
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    assert [(each["path"], each["source"]) for each in listed()] == [(str(path), source)]


def test_lm_studios_pointer_and_settings_are_followed(home, tmp_path):
    (home / ".lmstudio-home-pointer").write_bytes(f"\ufeff{tmp_path}/studio\r\n".encode())
    paths = [model(tmp_path / "studio/models/a.gguf"), model(tmp_path / "disk/b.gguf")]
    (tmp_path / "studio/settings.json").write_text(json.dumps({"downloadsFolder": str(tmp_path / "disk"), "other": 1}))
    assert [each["path"] for each in listed()] == [str(path) for path in paths]


def test_ollamas_lists_of_manifests_and_its_services_store_are_read(tmp_path, monkeypatch):
    store = tmp_path / "store"
    monkeypatch.setenv("OLLAMA_MODELS", f'"{store}"')
    ollama_model(store, f"blobs/sha256-{'2' * 64}", "1")
    folder = store / "manifests-v2/ollama.com/someone/new"
    folder.mkdir(parents=True)
    children = [{"digest": f"sha256:{digit * 64}"} for digit in "23"]  # the second was never pulled
    for tag in ("4b", "latest"):
        (folder / tag).write_text(json.dumps({"manifests": children}))
    (folder / "torn").write_text('{"layers": [')
    ollama_model(tmp_path / "service", "manifests/registry.ollama.ai/library/old/1b", "4")
    assert [(each["where"], bool(each["error"])) for each in listed()] == [
        ("old:1b", False),
        ("someone/new:4b", False),
        ("someone/new:torn", True),
    ]


def test_a_split_model_is_one_entry_and_so_is_one_that_lacks_a_shard(tmp_path):
    random_model().write(tmp_path / "m.gguf", split_max_tensors=8)
    first = tmp_path / "m-00001-of-00003.gguf"
    (entry,) = listed("--dir", tmp_path)
    tensor_bytes = sum(tensor.n_bytes for path in tmp_path.glob("m-*") for tensor in gguf.GGUFReader(path).tensors)
    assert (entry["path"], entry["architecture"], entry["tensor_bytes"]) == (str(first), "llama", tensor_bytes)
    first.unlink()
    (entry,) = listed("--dir", tmp_path)
    assert "Shard 1 of 3 is missing" in entry["error"]


def test_whatever_cannot_be_read_is_one_flagged_row(tmp_path, monkeypatch):
    folder = tmp_path / "models"
    model(folder / "z/good.gguf")
    model(folder / "cut.gguf", whole=False)
    (folder / "page.gguf").write_text("<html>")
    os.mkfifo(folder / "pipe.gguf")
    (folder / "z/up").symlink_to(folder)
    (folder / "above").symlink_to(tmp_path)
    (folder / "self.gguf").symlink_to("self.gguf")
    (folder / "dangling.gguf").symlink_to("nowhere")
    (folder / "again").symlink_to("z")
    (folder / "locked").mkdir()
    scandir = os.scandir

    def refusing(path):  # root is refused nothing
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    good, *flagged = listed("--dir", folder)
    assert (good["model"], good["fits"], good["error"]) == ("good", True, None)
    causes = {"above": "loop", "cut.gguf": "cut off", "dangling.gguf": "gone", "locked": "Permission denied"}
    causes |= {"page.gguf": "HTML", "pipe.gguf": "empty", "self.gguf": "loop", "up": "loop"}
    assert [each["path"].rpartition("/")[2] for each in flagged] == list(causes)
    assert all(cause in each["error"] for each, cause in zip(flagged, causes.values(), strict=True))


@pytest.mark.parametrize("architecture", ["qwen3moe", "novel"])
def test_no_damage_to_a_header_stops_the_scan(tmp_path, architecture):
    remember(made_up_rates(read_topology()))
    whole = model(tmp_path / "whole", architecture=architecture, whole=False).read_bytes()
    chance = random.Random(0)
    for number in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.choice([0, 0, 1, 127, 255])
        with (tmp_path / f"{number}.gguf").open("wb") as file:
            file.write(damaged)
            file.truncate(2**26)
    assert len(listed("--dir", tmp_path)) == 300


@pytest.mark.parametrize("value", [True, -1, 2**63, 1.5, "many"])
def test_no_value_of_a_key_makes_an_entry_that_the_window_cannot_read(tmp_path, value):
    sound = open_model(reference("gemma4")[0].write(tmp_path / "m.gguf"))
    for key in sound.metadata:
        with suppress(InputError):
            summary = summarise(replace(sound, metadata=sound.metadata | {key: value}))
            assert msgspec.json.decode(json_bytes(summary), type=Summary) == summary


def test_a_name_that_is_not_utf8_is_listed(tmp_path):
    model(tmp_path / os.fsdecode(b"caf\xe9.gguf"))
    assert [listed("--dir", tmp_path)[0]["model"] for _ in range(2)] == ["caf\ufffd"] * 2


def test_a_second_scan_reads_only_the_headers_that_changed(home, tmp_path, monkeypatch):
    model(tmp_path / "a.gguf")
    model(tmp_path / "b.gguf")
    first = listed("--dir", tmp_path)
    opened = []
    monkeypatch.setattr(scan, "open_model", lambda path, **options: opened.append(path.name) or open_model(path))
    assert (listed("--dir", tmp_path), opened) == (first, [])
    model(tmp_path / "b.gguf", layers=2)
    assert (listed("--dir", tmp_path)[1]["shape"]["layers"], opened) == (2, ["b.gguf"])
    cache = home / ".cache/rigtune/library.json"
    for stale in (cache.read_text().replace('"format":1', '"format":2'), "{", ""):
        cache.write_text(stale)
        opened.clear()
        assert (listed("--dir", tmp_path)[0], len(opened)) == (first[0], 2)


def test_added_folders_are_remembered_until_forgotten(tmp_path, data_home):
    model(tmp_path / "models/a.gguf")
    assert (len(listed("--dir", tmp_path / "models")), listed()) == (1, [])
    assert listed("--add", tmp_path / "models") == listed() != []
    assert listed("--forget", f"{tmp_path}/models/") == listed() == []
    for flag in ("--dir", "--add", "--forget"):
        with pytest.raises(InputError, match="typo"):
            listed(flag, tmp_path / "typo")
    shutil.copy(DATA / "library/folders-format-1.json", data_home / "folders.json")
    assert "/mnt/unplugged/models is gone" in listed()[0]["error"]


def test_fit_follows_the_context_and_speed_is_measured_once_tuned(tmp_path, monkeypatch):
    topology = read_topology()
    nodes = [msgspec.structs.replace(node, memory_bytes=2**29 // len(topology.nodes)) for node in topology.nodes]
    monkeypatch.setattr(
        "rigtune.engine.machine.topology._read", lambda root: msgspec.structs.replace(topology, nodes=nodes)
    )
    path = model(tmp_path / "a.gguf", layers=6)
    (entry,) = listed("--dir", tmp_path)
    assert entry["fits"] and entry["prediction"]["decode_tps"] is None and "--measure" in entry["unavailable"]
    assert not listed("--dir", tmp_path, "--context", 100_000)[0]["fits"]
    remember(made_up_rates(topology))
    (entry,) = listed("--dir", tmp_path)
    assert entry["prediction"]["decode_tps"] > 0 and not entry["tuned"]
    tuned(open_model(path), Settings(threads=1), 50.0, 7.0, topology)
    tuned(open_model(path), Settings(threads=2), 5.0, 1.0, topology, "provisional")  # stopped early, and later
    (entry,) = listed("--dir", tmp_path)
    assert (entry["tuned"], entry["measured"]["decode_tps"], entry["prediction"]["settings"]["threads"]) == (True, 7, 1)


@pytest.mark.parametrize(
    ("file_name", "name", "quant"),
    [
        ("Qwen3-235B-A22B-UD-Q3_K_XL-00002-of-00003.gguf", "Qwen3-235B-A22B", "UD-Q3_K_XL"),
        ("mixtral-8x7b-v0.1.Q4_K_M.gguf", "mixtral-8x7b-v0.1", "Q4_K_M"),
        ("GLM-4.5-Air.i1-IQ4_XS.gguf", "GLM-4.5-Air", "IQ4_XS"),
        ("gpt-oss-120b-mxfp4-00001-of-00003.gguf", "gpt-oss-120b", "MXFP4"),
        ("gemma-3-27b-it-q4_0-qat.GGUF", "gemma-3-27b-it-qat", "Q4_0"),
        ("unsloth_GLM-4.6-GGUF_UD-Q2_K_XL_GLM-4.6-UD-Q2_K_XL-00001-of-00003.gguf", "GLM-4.6", "UD-Q2_K_XL"),
        ("ggml-org_QwQ-32B-GGUF_QwQ-32B-BF16.gguf", "QwQ-32B", "BF16"),
        ("ggml-model-f16.gguf", "", "F16"),
        ("Qwen2.gguf", "Qwen2", ""),
    ],
)
def test_names_as_publishers_write_them(file_name, name, quant):
    assert name_and_quant(file_name) == (name, quant)
