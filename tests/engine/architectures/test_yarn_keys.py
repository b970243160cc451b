"""YaRN's keys that converters write and llama.cpp does not read."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from rigtune.engine.architectures import build_plan
from rigtune.engine.model.file import open_model
from support.models import reference

UNREAD = {"attn_factor": 0.878, "ext_factor": 0.5, "beta_fast": 2.0, "beta_slow": 0.25, "log_multiplier": 1.0}
NAMES = ["llama", "qwen3", "gpt-oss", "deepseek2"]


def files_without_and_with_the_keys(name, folder):
    model, tokens, _ = reference(name)
    model.set("rope.scaling.type", "yarn")
    model.set("rope.scaling.factor", 4.0)
    model.set("rope.scaling.original_context_length", 4096)
    yield model.write(folder / "m.gguf"), tokens
    for key, value in UNREAD.items():
        if (name, key) != ("deepseek2", "log_multiplier"):  # the one that is read
            model.set(f"rope.scaling.yarn_{key}", value)
    yield model.write(folder / "m.gguf"), tokens


@pytest.mark.parametrize("name", NAMES)
def test_they_do_not_change_the_rotation(name, tmp_path):
    attentions = []
    for path, _ in files_without_and_with_the_keys(name, tmp_path):
        attentions.append([(layer.rope, layer.scale) for layer in build_plan(open_model(path)).attentions])
    assert attentions[0] == attentions[1]


@pytest.mark.real_models
def test_they_do_not_change_llama_cpps_logits(pytestconfig, tmp_path):
    if not pytestconfig.getoption("--llama-cpp"):
        pytest.skip("--llama-cpp is not given: see docs/development.md")
    source = Path(pytestconfig.getoption("--llama-cpp")).resolve()
    libraries = source / "build/bin"
    program = tmp_path / "print_logits"
    flags = [f"-I{source}/include", f"-I{source}/ggml/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
    subprocess.check_call(["c++", pytestconfig.rootpath / "tests/real_models/print_logits.cpp", *flags, "-o", program])
    for name in NAMES:
        logits = []
        for path, tokens in files_without_and_with_the_keys(name, tmp_path):
            output = subprocess.check_output([program, path, "1"], input=" ".join(map(str, tokens)).encode())
            logits.append(np.frombuffer(output, np.float32))
        assert logits[0].any()
        np.testing.assert_array_equal(*logits)
