import struct
from contextlib import suppress

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rigtune
from rigtune import InputError
from rigtune.engine.measuring.description import describe
from rigtune.engine.model.file import open_model
from rigtune.engine.model.header import Array
from support.models import random_model, some_tokens


def test_the_header_agrees_with_gguf(chat_model):
    model = open_model(chat_model)
    oracle = gguf.GGUFReader(chat_model)
    assert [(t.name, t.type, list(t.shape), t.offset_bytes, t.size_bytes) for t in model.tensors.values()] == [
        (t.name, t.tensor_type.name, t.shape.tolist(), t.data_offset, t.n_bytes) for t in oracle.tensors
    ]
    assert {key: value.read() if isinstance(value, Array) else value for key, value in model.metadata.items()} == {
        key: field.contents() for key, field in oracle.fields.items() if not key.startswith("GGUF.")
    }


@pytest.mark.parametrize("name", ["", "0Da7a48b" * 5])
def test_a_model_with_no_telling_name_takes_its_files(name, tmp_path):
    model = random_model()
    model.metadata["general.name"] = name
    assert open_model(model.write(tmp_path / "granite.gguf")).name == "granite"


@pytest.fixture
def shards(tmp_path):
    random_model().write(tmp_path / "split.gguf", split_max_tensors=8)
    return sorted(tmp_path.glob("split-*"))


def test_any_shard_opens_the_whole_model(shards, tmp_path):
    whole = random_model().write(tmp_path / "whole.gguf")
    assert len(shards) == 3
    assert {open_model(path).fingerprint for path in shards} == {open_model(whole).fingerprint}
    with rigtune.Engine(shards[1]) as split, rigtune.Engine(whole) as single:
        assert (split.logits(some_tokens(5)) == single.logits(some_tokens(5))).all()


def test_the_fingerprint_follows_what_decides_speed(tmp_path):
    changes = [{}, {"used": 3}, {"hidden": 64}, {"types": ["F16"]}, {"architecture": "qwen2"}]
    models = (random_model(experts=4, **change) for change in changes)
    assert len({open_model(model.write(tmp_path / "m.gguf")).fingerprint for model in models}) == len(changes)


def test_shards_of_different_splits_are_refused(shards, tmp_path):
    random_model(tied=True).write(tmp_path / "other.gguf", split_max_tensors=8)
    (tmp_path / "other-00003-of-00003.gguf").replace(shards[2])
    with pytest.raises(InputError, match="different splits"):
        open_model(shards[0])


def test_a_missing_shard_is_named(shards):
    shards[1].unlink()
    with pytest.raises(InputError, match=f"Shard 2 of 3 is missing: {shards[1]}"):
        open_model(shards[2])


def test_a_shard_under_another_name_is_refused(shards):
    shards[1].write_bytes(shards[2].read_bytes())
    with pytest.raises(InputError, match="is not shard 2 of 3"):
        open_model(shards[0])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda good: b"", "is empty"),
        (lambda good: b"\n<!DOCTYPE html><title>404</title>", "HTML page"),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda good: b"PK\x03\x04", "not a GGUF"),
        (lambda good: good.replace(b"blk.1.attn_q.", b"blk.0.attn_q."), "lists a tensor twice"),
        (lambda good: good[:6], "cut off inside its header"),
        (lambda good: good[:2000], "cut off inside its header"),
        (lambda good: good[:-5000], "more than the file holds"),
        (lambda good: good[:4] + struct.pack(">I", 3) + good[8:], "big-endian"),
        (lambda good: good[:8] + struct.pack("<Q", 2**60) + good[16:], "tensors, and the limit is"),
        (lambda good: good[:16] + struct.pack("<Q", 2**60) + good[24:], "metadata keys, and the limit is"),
        (lambda good: good[:24] + struct.pack("<Q", 2**60) + good[32:], "bytes in one string"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(damage, cause, chat_model, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(damage(chat_model.read_bytes()))
    with pytest.raises(InputError, match=cause):
        open_model(tmp_path / "bad.gguf")


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    return random_model(width=8, hidden=8, experts=2, vocabulary=4).write(tmp_path_factory.mktemp("m") / "m.gguf")


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(changes=st.dictionaries(st.integers(0, 1900), st.integers(0, 255), min_size=1, max_size=3))
def test_a_damaged_header_is_described_or_refused(small_file, changes):
    data = bytearray(small_file.read_bytes())
    damaged = small_file.with_name("damaged.gguf")
    for at, byte in changes.items():
        data[at] = byte
    damaged.write_bytes(data)
    with suppress(InputError):
        assert describe(open_model(damaged)).rows()
