"""What can be known of the kernels without a GPU."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rigtune.engine.cuda import compiler
from rigtune.engine.cuda.launches import PRODUCT_PARAMETERS, SUM, SUM_PARAMETERS
from support.weights import TYPES

pytestmark = pytest.mark.skipif(not compiler.is_installed(), reason="the cuda extra is not installed")


def test_arithmetic_in_the_simulator(pytestconfig):
    variables = {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": str(pytestconfig.rootpath / "tests")}
    command = [sys.executable, Path(__file__).with_name("simulated_kernels.py")]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.exhaustive
@pytest.mark.parametrize("capability", [(7, 5), (8, 6), (9, 0)])
@pytest.mark.parametrize("name", [SUM, *TYPES])
def test_every_kernel_compiles_with_the_parameters_that_it_is_passed(name, capability):
    ptx, kinds = compiler.ptx_of(name, capability), (SUM_PARAMETERS if name == SUM else PRODUCT_PARAMETERS).values()
    assert ".target sm_{}{}".format(*capability) in ptx
    assert re.findall(rf"\.param \.(\w+) {compiler.ENTRY}_param", ptx) == [
        "f64" if k == "float64" else "u64" for k in kinds
    ]
    assert not re.search(r"\b(add|mul|fma|div)[\w.]*\.f64", ptx)  # which gaming cards do at a 64th of the speed


def test_a_kernel_assembles_and_names_its_parameters_in_order():
    from rigtune.engine.cuda import kernels

    assert compiler.image_of("Q4_K", (8, 6)).startswith(b"\x7fELF")
    assert [*inspect.signature(kernels.product("Q4_K")).parameters] == [*PRODUCT_PARAMETERS]
    assert [*inspect.signature(kernels.weighted_sum).parameters] == [*SUM_PARAMETERS]
