"""The kernels' PTX and the driver's calls, against NVIDIA's own assembler and header."""

import ctypes
import importlib
import importlib.util
import inspect
import itertools
import pkgutil
import re
import subprocess
from pathlib import Path

import pytest

from emulated_gpu.cuda import ERRORS, Cuda
from rigtune.engine.cuda import cards, device, driver, kernels, streams
from rigtune.engine.cuda.kernels.batch import Tokens
from rigtune.engine.cuda.kernels.products import decode
from rigtune.engine.cuda.staging import ptx
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.staging.values import SIZE_BYTES
from rigtune.engine.model.kv_layout import GPU_KV_TYPES
from rigtune.engine.model.layouts import LAYOUTS, CodeLayout

OLDEST, NEWEST = "sm_61", "sm_121"  # that docs/gpu.md claims
CONSTANTS = {
    "weight_type": list(LAYOUTS),
    "instruction": ["plain", "mma"],
    "kv_type": list(GPU_KV_TYPES),
    "bundle": [1, 3, 8],
    "columns": [32, 128],
}
MOST_SPILLED_BYTES = 128  # ptxas spills a few registers by choice, where one more block then fits
WARPS = {"multiply_row": 8, "normalise": 8, "attend": 2, "delta_rule": 1}  # the more, the fewer registers each may have


def of_nvidia(package, path):
    return Path(importlib.util.find_spec(f"nvidia.{package}").submodule_search_locations[0], path)


def all_kernels():
    for found in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        for name, function in inspect.getmembers(importlib.import_module(found.name), inspect.isfunction):
            if function.__module__ == found.name and function.__annotations__.get("tokens") is Tokens:
                choices = [CONSTANTS[constant] for constant in inspect.getfullargspec(function).kwonlyargs]
                for constants in itertools.product(*choices):
                    if "mma" not in constants or isinstance(LAYOUTS[constants[0]], CodeLayout):
                        yield Kernel(function, WARPS.get(name, 4), constants)


def assemble(kernel, architecture, tmp_path):
    source = tmp_path / "kernel.ptx"
    source.write_text(ptx.ptx_of(kernel))
    command = [of_nvidia("cuda_nvcc", "bin/ptxas"), "-v", f"-arch={architecture}", source, "-o", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    allowed_bytes = 0 if kernel.function is decode.multiply_row else MOST_SPILLED_BYTES
    assert int(re.search(r"(\d+) bytes stack frame", done.stderr)[1]) <= allowed_bytes, done.stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize("kernel", list(all_kernels()), ids=lambda kernel: kernel.name)
def test_every_kernel_assembles_for_the_oldest_and_newest_cards(kernel, tmp_path):
    assemble(kernel, "sm_80" if "mma" in kernel.constants else OLDEST, tmp_path)
    assemble(kernel, NEWEST, tmp_path)


@pytest.mark.parametrize("type_name", ["Q4_K", "Q8_0"])
def test_decoding_takes_few_instructions_and_loads_whole_runs(type_name, tmp_path, monkeypatch):
    kernel = Kernel(decode.multiply_row, decode.DECODE_WARPS, (type_name,))
    assemble(kernel, "sm_86", tmp_path)
    blocks = re.split(r"^\$L__\w+:.*$", ptx.ptx_of(kernel), flags=re.MULTILINE)
    loop = max(blocks, key=lambda block: block.count("dp4a")).partition("bra")[0]
    weights = 4 * loop.count("dp4a")
    assert weights == 64 and (loop.count(";") + 1) / weights <= 2.5

    loads = []
    load = ptx._PtxWarp.load

    def noting(warp, at, element, count, mask):
        loads.append((at.address.stride, count * SIZE_BYTES[element]))
        return load(warp, at, element, count, mask)

    monkeypatch.setattr(ptx._PtxWarp, "load", noting)
    ptx._PtxWarp(kernel)
    assert loads and all(stride in (0, size_bytes) for stride, size_bytes in loads)


@pytest.fixture(scope="module")
def header():
    return re.sub(r"/\*.*?\*/", "", of_nvidia("cuda_runtime", "include/cuda.h").read_text(), flags=re.DOTALL)


def size_of(declaration):
    if re.search(
        r"\*|size_t|long long|CU(deviceptr|context|module|function|stream|event|graph|graphExec|array)\b", declaration
    ):
        return 8
    return 1 if "char" in declaration else 4


def test_the_emulated_driver_takes_what_the_header_declares(header):
    for name in filter(lambda name: name.startswith("cu"), dir(Cuda)):
        # The header gives a function its plain name, and a macro adds the version that programs then link to.
        macro = re.search(rf"#define (\w+) +(?:\w+\()?{name}\b", header)
        plain = macro[1] if macro else name
        assert macro or not re.search(rf"#define {name} ", header), name
        parameters = re.search(rf"CUDAAPI +{plain} *\((.*?)\);", header, re.DOTALL)[1]
        declared = [size_of(parameter) for parameter in parameters.split(",") if parameter != "void"]
        assert declared == list(map(ctypes.sizeof, getattr(Cuda, name).__annotations__.values())), name
    for status, name in ERRORS.items():
        assert re.search(rf"{name.decode()} += {status}\b", header)


def test_constants_and_the_one_struct_are_the_headers(header):
    constants = {
        "CUDA_ERROR_OUT_OF_MEMORY": driver._OUT_OF_MEMORY,
        "CUDA_ERROR_NOT_SUPPORTED": driver.NOT_SUPPORTED,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": cards._CAPABILITY_MAJOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": cards._CAPABILITY_MINOR,
        "CU_STREAM_NON_BLOCKING": device._NON_BLOCKING_STREAM,
        "CU_EVENT_BLOCKING_SYNC": device._SLEEPING_EVENT,
        "CU_EVENT_DISABLE_TIMING": device._UNTIMED_EVENT,
        "CU_MEMHOSTREGISTER_PORTABLE": device._PINNED_FOR_ALL_GPUS,
        "CU_MEMHOSTREGISTER_DEVICEMAP": device._PINNED_AND_MAPPED,
        "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": device._CAPTURE_THIS_THREAD,
        "CU_EVENT_RECORD_EXTERNAL": streams._RECORD_IN_THE_GRAPH,
        "CU_MEMORYTYPE_HOST": streams._HOST_MEMORY,
        "CU_MEMORYTYPE_DEVICE": streams._DEVICE_MEMORY,
        "CU_STREAM_WAIT_VALUE_GEQ": streams._WAIT_UNTIL_AT_LEAST,
        "CU_STREAM_WRITE_VALUE_DEFAULT": streams._WRITE_AFTER_ALL_EARLIER_WRITES,
    }
    assert {name: int(re.search(rf"\b{name} +=? *(\w+)", header)[1], 0) for name in constants} == constants
    fields = re.search(r"struct CUDA_MEMCPY2D_st \{(.*?)\}", header, re.DOTALL)[1].split(";")[:-1]
    assert list(map(size_of, fields)) == [ctypes.sizeof(kind) for _, kind in streams.RowsCopy._fields_]
