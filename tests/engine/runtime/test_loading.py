"""However a matrix is cut into pieces, and these are shared among loaders, memory holds the same bytes."""

import os

import numpy as np
import pytest

from rigtune import InputError, Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.base.events import ignore
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.weights import repack
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.model.file import open_model
from rigtune.engine.model.layouts import repacked_bytes
from rigtune.engine.runtime.memory import weights
from rigtune.engine.runtime.memory.regions import Allocator
from support.machines import made_up_machine
from support.models import random_model


def loaded(plan):
    arrangement = arrange(made_up_machine(1, 1, 1, 4), Settings(threads=4))
    return weights.Weights(plan, arrangement, Allocator(arrangement, ignore), ignore)


@pytest.mark.parametrize("hidden", [96, 70], ids=["experts of whole tiles", "experts with a short tile"])
@pytest.mark.parametrize(("read_bytes", "claim_bytes"), [(1, 1), (9000, 30_000), (2**20, 2**24)])
def test_each_expert_is_as_if_repacked_alone(pretend, tmp_path, monkeypatch, hidden, read_bytes, claim_bytes):
    monkeypatch.setattr(weights, "_READ_BYTES", read_bytes)
    monkeypatch.setattr(weights, "_CLAIM_BYTES", claim_bytes)
    model = random_model(types=["F16"], experts=5, hidden=hidden)
    held = loaded(build_plan(open_model(model.write(tmp_path / "m.gguf"))))
    slices = held.home_layouts[0].slices
    assert any(matrix.experts == 5 for matrix in slices)
    for matrix, part in slices.items():
        expected = np.zeros((matrix.experts, repacked_bytes(matrix) // matrix.experts), np.uint8)
        experts = model.tensors[matrix.name][1].reshape(matrix.experts, -1)
        for tiles, raw in zip(expected, experts, strict=True):
            Kernel(repack.repack, matrix.type)(tiles.ctypes.data, raw.ctypes.data, matrix.rows, matrix.columns)
        np.testing.assert_array_equal(held.regions[0].bytes[part.offset_bytes :][: expected.size], expected.ravel())


def test_a_file_that_becomes_shorter_is_named(pretend, tmp_path):
    path = random_model(types=["F16"]).write(tmp_path / "m.gguf")
    plan = build_plan(open_model(path))
    os.truncate(path, path.stat().st_size - 1000)
    with pytest.raises(InputError, match=r"m\.gguf became shorter"):
        loaded(plan)
