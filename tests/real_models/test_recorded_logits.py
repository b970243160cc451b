"""Checks the variants' recorded logits against llama.cpp itself, and records any that are missing."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.forward import worst_nmse
from support.models import DATA, some_tokens
from support.variants import PREDICTING_MODELS, RECORDED_POSITIONS, VARIANTS, predicting, variant

pytestmark = pytest.mark.real_models


def logits_from(name, llama_cpp, tmp_path, model, tokens, *arguments):
    libraries, program = llama_cpp.resolve() / "build/bin", tmp_path / name
    flags = [f"-I{llama_cpp}/include", f"-I{llama_cpp}/ggml/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    subprocess.check_call(["c++", Path(__file__).with_name(f"{name}.cpp"), *flags, "-lllama", "-o", program])
    command = [program, model.write(tmp_path / "m.gguf"), *arguments]
    output = subprocess.check_output(command, input=" ".join(map(str, tokens)).encode())
    return np.frombuffer(output, np.float32).reshape(RECORDED_POSITIONS, -1)


def check_recording(name, logits):
    if not (recording := DATA / "reference" / f"{name}.npy").exists():
        np.save(recording, logits.astype(np.float16))
    assert worst_nmse(np.load(recording).astype(np.float32), logits) <= 1e-6


@pytest.mark.parametrize("name", VARIANTS)
def test_a_recording_is_what_llama_cpp_gives(name, llama_cpp, tmp_path):
    check_recording(name, logits_from("print_logits", llama_cpp, tmp_path, *variant(name), str(RECORDED_POSITIONS)))


@pytest.mark.parametrize("name", PREDICTING_MODELS)
def test_so_is_that_of_a_prediction_layer(name, llama_cpp, tmp_path):
    tokens = some_tokens(RECORDED_POSITIONS - 1)
    logits = logits_from("print_prediction_logits", llama_cpp, tmp_path, predicting(name), tokens)
    check_recording(f"prediction/{name}", logits)
