"""Runs the kernels' tests in an Arm build of Python and numba, on processors that QEMU emulates."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.arm
# QEMU's "max" is its only processor with i8mm. Emulating pointer authentication would make it several times slower.
CPUS = {"neon-i8mm": "max,pauth=off", "neon-dotprod": "neoverse-n1", "portable": "cortex-a72"}
WITH_DOT_PRODUCTS = ["neon-i8mm", "neon-dotprod"]
WEIGHT_TYPES = "tests/engine/kernels/weights/test_weight_types.py"
# Few, since each kernel takes seconds to compile. They run on several threads.
WHOLE_MODELS = [
    *(
        f"tests/engine/architectures/test_reference_logits.py::test_logits_match_llama_cpp[{name}-7]"
        for name in ("llama", "gpt-oss", "deepseek2", "qwen3next")
    ),
    "tests/engine/kernels/test_attention.py::test_no_sum_of_integers_overflows",
    "tests/engine/architectures/test_other_shapes.py::test_quantised_columns_that_are_no_multiple_of_256",
    "tests/engine/runtime/test_batches.py::test_quantised_weights_do_too",
    "tests/engine/runtime/test_batches.py::test_a_quantised_cache_does_too[qwen3]",
    "tests/engine/kernels/codegen/test_prefetch.py::test_one_process_can_read_in_another_way_with_the_same_logits",
]


@pytest.fixture
def python(instruction_set, pytestconfig):
    def run(*arguments):
        command = ["tests/arm-python", CPUS[instruction_set], *arguments]
        environment = os.environ | {"PYTHON": sys.executable}  # whose pip fetches the wheels
        done = subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    return run


@pytest.mark.parametrize("instruction_set", CPUS)
def test_each_processor_gets_its_instruction_set(instruction_set, python):
    name = python("-c", "from rigtune.engine.kernels.codegen.target import TARGET; print(TARGET.name)")
    assert name.strip() == instruction_set
    python("-m", "pytest", "tests/engine/kernels/codegen/test_assembly.py")


@pytest.mark.parametrize("instruction_set", WITH_DOT_PRODUCTS)
def test_every_weight_type(python):
    python("-m", "pytest", "-m", "", WEIGHT_TYPES, "-k", "products or extreme or 16_bit")


@pytest.mark.parametrize("instruction_set", ["portable"])
def test_a_processor_without_dot_products(python):
    python("-m", "pytest", WEIGHT_TYPES, "-k", "products and Q4_0")


@pytest.mark.parametrize("instruction_set", WITH_DOT_PRODUCTS)
def test_whole_models(python):
    python("-m", "pytest", *WHOLE_MODELS)
