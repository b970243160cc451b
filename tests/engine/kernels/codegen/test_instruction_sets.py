"""Runs the kernels' tests again on each instruction set other than this machine's best."""

import os
import subprocess
import sys

import pytest

from rigtune.engine.kernels.codegen import target

pytestmark = pytest.mark.exhaustive
X86_CPUS = {
    "avx512-vnni": "cascadelake",
    "avx512": "skylake-avx512",
    "avx-vnni": "alderlake",
    "avx2": "haswell",
    "portable": "x86-64",
}
ARM_CPUS = {"neon-i8mm": "generic", "neon-dotprod": "generic", "portable": "generic"}
CPU_NAMES = X86_CPUS if target.X86 else ARM_CPUS if target.ARM else {}
OTHERS = [other for other in target.INSTRUCTION_SETS if other.name in CPU_NAMES and other is not type(target.TARGET)]
SUITES = [
    "tests/engine/kernels/codegen/test_assembly.py",
    "tests/engine/kernels/test_ranking.py",
    "tests/engine/kernels/test_vectors.py",
    "tests/engine/kernels/test_attention.py",
    "tests/engine/kernels/weights/test_weight_types.py",
    "tests/engine/architectures/test_reference_logits.py",
]
COMPILE = """
import sys
from rigtune.engine.kernels.codegen import target
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.weights.tile_product import tile_product
assert target.TARGET.name == sys.argv[1]
assert all(Kernel(tile_product, name, target.TARGET.prefetch).address for name in ("F16", "Q4_K", "Q8_0", "IQ2_S"))
"""


def run_on(instruction_set, *arguments):
    narrowed = {
        "NUMBA_CPU_NAME": CPU_NAMES[instruction_set.name],
        "NUMBA_CPU_FEATURES": ",".join(sorted(instruction_set.features)),
    }
    done = subprocess.run([sys.executable, *arguments], env=os.environ | narrowed, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]


def test_every_instruction_set_is_tested():
    assert {each.name for each in target.INSTRUCTION_SETS} == {*X86_CPUS, *ARM_CPUS}


@pytest.mark.parametrize("instruction_set", OTHERS, ids=lambda other: other.name)
def test_kernels_compile(instruction_set):
    run_on(instruction_set, "-c", COMPILE, instruction_set.name)


@pytest.mark.parametrize("instruction_set", OTHERS, ids=lambda other: other.name)
def test_kernels_are_right(instruction_set, pytestconfig):
    if not instruction_set.features <= set(target.FEATURES.split(",")):
        pytest.skip(f"this CPU lacks {instruction_set.name}")
    run_on(instruction_set, "-m", "pytest", "-q", *(pytestconfig.rootpath / suite for suite in SUITES))
