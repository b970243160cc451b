import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax

from rigtune import Settings
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import load_tokenizer
from support.gpus import MIB, emulating
from support.ik_types import IK_TYPES

pytestmark = pytest.mark.real_models
# Both engines round activations to 8 bits. Over 4 chunks, that alone moves llama.cpp's perplexity by more than 1%.
CONTEXT, CHUNKS = 512, 20


@pytest.fixture
def prose(llama_cpp):
    return llama_cpp / "docs/build.md"


def perplexity(model, text, **settings):
    """As llama-perplexity scores it: the second half of each chunk."""
    tokens, losses = np.array(load_tokenizer(model).encode(text)), []
    with Runner(model, Settings(**settings)) as runner:
        sequence = runner.sequences.acquire()
        for chunk in tokens[: CONTEXT * CHUNKS].reshape(-1, CONTEXT):
            runner.sequences.rewind(sequence, 0)
            scored = chunk[CONTEXT // 2 + 1 :]
            logits = runner.evaluate(sequence, chunk[:-1], outputs=len(scored))
            losses.append(-log_softmax(logits, axis=1)[np.arange(len(scored)), scored])
    return np.exp(np.mean(losses))


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("granite-Q4_K_M", {}),
        ("granite-Q4_0", {}),
        ("granite-Q8_0", {}),
        ("smollm2-Q8_0", {}),
        ("smollm2-F16", {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 8.0}),
    ],
)
def test_perplexity_is_within_one_percent(llama_cpp, models, prose, name, overrides):
    path, text = models / f"{name}.gguf", prose.read_text()
    command = [llama_cpp / "build/bin/llama-perplexity", "-m", path, "-f", prose, "--no-escape"]
    command += [f for key, v in overrides.items() for f in ("--override-kv", f"{key}={type(v).__name__}:{v}")]
    log = subprocess.check_output([*command, "-c", f"{CONTEXT}", "--chunks", f"{CHUNKS}"], stderr=subprocess.STDOUT)
    theirs, model = float(re.search(rb"PPL = ([\d.]+)", log)[1]), open_model(path)
    ours = perplexity(replace(model, metadata=model.metadata | overrides), text)
    print(f"{name} {overrides or ''}: {ours:.4f} against {theirs:.4f}")
    assert ours == pytest.approx(theirs, rel=0.01)


def test_a_file_of_iks_own_types_is_within_one_percent_of_ik(ik, models, prose, tmp_path):
    path = (models / "smollm2-ik.gguf").absolute()
    model = open_model(path)
    assert {tensor.type for tensor in model.tensors.values()} >= IK_TYPES.keys()
    command = [
        ik.absolute() / "build/bin/llama-perplexity",
        "-m",
        path,
        "-f",
        prose.absolute(),
        "--no-escape",
        "-t",
        "1",
    ]
    command += ["-c", f"{CONTEXT}", "--chunks", f"{CHUNKS}"]
    log = subprocess.check_output(command, stderr=subprocess.STDOUT, cwd=tmp_path)  # where it leaves llama.log
    theirs = float(re.search(rb"Final estimate: PPL.* = ([\d.]+) \+/-", log)[1])
    ours = perplexity(model, prose.read_text(), threads=1)
    print(f"smollm2-ik: {ours:.4f} against {theirs:.4f}")
    assert ours == pytest.approx(theirs, rel=0.01)


def test_a_small_emulated_gpu_stays_within_one_percent_of_the_cpu(models, prose):
    model, text = open_model(models / "granite-Q4_K_M.gguf"), prose.read_text()
    with emulating(600 * MIB):
        ours = perplexity(model, text, gpu_layers="all", expert_cache="auto")
    print(f"On an emulated GPU: {ours:.4f} against {(on_the_cpu := perplexity(model, text)):.4f}")
    assert ours == pytest.approx(on_the_cpu, rel=0.01)


@pytest.mark.parametrize("name", ["granite-Q8_0", "smollm2-Q8_0"])
def test_the_other_caches_are_near_f16(models, prose, name):
    model = open_model(models / f"{name}.gguf")
    found = {kv_type: perplexity(model, prose.read_text(), kv_type=kv_type) for kv_type in ("f16", "auto", "q8_0")}
    print(f"{name}: {found}")
    assert found["auto"] == pytest.approx(found["f16"], rel=0.005)
    assert found["q8_0"] == pytest.approx(found["f16"], rel=0.01)
