"""ik_llama.cpp's own types, against what its dequantiser made of some random rows."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import rigtune
from rigtune.engine.base.errors import InputError
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.weights import repack
from rigtune.engine.model.file import open_model
from rigtune.engine.model.header import read_header
from rigtune.engine.runtime.probes.tensors import RandomTensors
from support.ik_types import IK_TYPES, IkType
from support.models import DATA, Model, random_model
from support.weights import dequantise, random_weights

SAMPLE = DATA / "ik_types.npz"
ROWS = 2
COLUMNS = 512
COMPILED_TYPES = [pytest.param(name, marks=[] if name == "IQ4_KS" else [pytest.mark.exhaustive]) for name in IK_TYPES]


class InitParams(ctypes.Structure):
    _fields_ = [("mem_size", ctypes.c_size_t), ("mem_buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool)]


def dequantised_by_ik(library, raw, type_name, columns):
    floats = np.empty((len(raw), columns), np.float32)
    library.ggml_row_size.restype = ctypes.c_size_t
    assert library.ggml_row_size(IK_TYPES[type_name].type_id, ctypes.c_int64(columns)) == raw.shape[1]
    for row, out in zip(raw, floats, strict=True):
        library[f"dequantize_row_{type_name.lower()}"](row.ctypes, out.ctypes, ctypes.c_int64(columns))
    return floats


@pytest.mark.real_models
def test_the_sample_is_what_ik_gives(request):
    """To record it again, delete it first."""
    if not request.config.getoption("--ik"):
        pytest.skip("--ik is not given: see docs/development.md")
    library = ctypes.CDLL(str(Path(request.config.getoption("--ik"), "build/ggml/src/libggml.so")))
    library.ggml_init(InitParams())  # fills its table of 16-bit floats
    random = np.random.default_rng(0)
    if not SAMPLE.exists():
        rows = {name: random_weights(name, (ROWS, COLUMNS), random) for name in IK_TYPES}
        floats = {f"{name} floats": dequantised_by_ik(library, raw, name, COLUMNS) for name, raw in rows.items()}
        np.savez_compressed(SAMPLE, **rows, **floats)
    sample = np.load(SAMPLE)
    for name in IK_TYPES:
        np.testing.assert_array_equal(dequantised_by_ik(library, sample[name], name, COLUMNS), sample[f"{name} floats"])
        more = random_weights(name, (64, 4096), random)
        np.testing.assert_array_equal(dequantised_by_ik(library, more, name, 4096), dequantise(more, name))


@pytest.mark.parametrize("type_name", IK_TYPES)
def test_the_other_tests_oracle_gives_the_sample(type_name):
    sample = np.load(SAMPLE)
    np.testing.assert_array_equal(dequantise(sample[type_name], type_name), sample[f"{type_name} floats"])


@pytest.mark.parametrize("type_name", COMPILED_TYPES)
def test_the_engine_gives_the_sample(type_name):
    sample = np.load(SAMPLE)
    floats = np.empty((ROWS, COLUMNS), np.float32)
    for row, out in zip(sample[type_name], floats, strict=True):
        Kernel(repack.expand, type_name)(out.ctypes.data, row.ctypes.data, COLUMNS)
    np.testing.assert_array_equal(floats, sample[f"{type_name} floats"])


@pytest.mark.parametrize("type_name", IK_TYPES)
def test_a_header_counts_the_scale_of_every_row(type_name, tmp_path):
    raw = random_weights(type_name, (3, 5, 768), np.random.default_rng(0))
    [tensor] = read_header(Model("llama", tensors={"experts": (type_name, raw)}).write(tmp_path / "ik.gguf")).tensors
    assert (tensor.type, tensor.shape) == (type_name, (768, 5, 3))
    assert (tensor.size_bytes, tensor.row_bytes) == (raw.nbytes, raw.shape[-1])


@pytest.mark.parametrize("type_name", IK_TYPES)
def test_a_card_is_tried_on_weights_of_a_usual_size(type_name, tmp_path):
    tensor = RandomTensors(tmp_path / "weights").matrix(type_name, 512, 40)
    weights = dequantise(np.fromfile(tensor.path, np.uint8).reshape(40, -1), type_name)
    assert weights.shape == (40, 512)
    assert 1 / 8 < np.abs(weights).max() < 0.26


def test_a_file_keeps_the_fingerprint_under_which_its_profiles_were_saved(tmp_path, monkeypatch):
    monkeypatch.setitem(IK_TYPES, "IQ6_K", IkType(141, 212))
    tensors = {"a": ("IQ4_K", np.zeros((2, 144), np.uint8)), "b": ("IQ6_K", np.zeros((2, 212), np.uint8))}
    assert open_model(Model("llama", tensors=tensors).write(tmp_path / "ik.gguf")).fingerprint == "a23683139728fbe1"


def test_another_of_its_types_is_refused_by_name(tmp_path, monkeypatch):
    model = random_model(width=256)
    monkeypatch.setitem(IK_TYPES, "IQ6_K", IkType(141, 212))
    model.tensors["output.weight"] = ("IQ6_K", np.zeros((300, 212), np.uint8))
    with pytest.raises(InputError, match="IQ6_K weights"):
        rigtune.Engine(model.write(tmp_path / "ik.gguf"))
