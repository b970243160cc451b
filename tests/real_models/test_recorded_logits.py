"""Checks the variants' recorded logits against llama.cpp itself, and records any that are missing."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.forward import worst_nmse
from support.models import DATA
from support.variants import RECORDED_POSITIONS, VARIANTS, variant

pytestmark = pytest.mark.real_models


@pytest.mark.parametrize("name", VARIANTS)
def test_a_recording_is_what_llama_cpp_gives(name, llama_cpp, tmp_path):
    libraries, program = llama_cpp.resolve() / "build/bin", tmp_path / "print_logits"
    flags = [f"-I{llama_cpp}/include", f"-I{llama_cpp}/ggml/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    subprocess.check_call(["c++", Path(__file__).with_name("print_logits.cpp"), *flags, "-lllama", "-o", program])
    model, tokens = variant(name)
    command = [program, model.write(tmp_path / "m.gguf"), str(RECORDED_POSITIONS)]
    output = subprocess.check_output(command, input=" ".join(map(str, tokens)).encode())
    logits = np.frombuffer(output, np.float32).reshape(RECORDED_POSITIONS, -1)
    if not (recording := DATA / "reference" / f"{name}.npy").exists():
        np.save(recording, logits.astype(np.float16))
    assert worst_nmse(np.load(recording).astype(np.float32), logits) <= 1e-6
