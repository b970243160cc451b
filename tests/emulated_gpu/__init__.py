"""Stands in for NVIDIA's libcuda and NVML. It runs the product's own kernel sources, and has no arithmetic besides.

It is strict where hardware is, and more so: see `memory.py` for what a kernel may touch, and `streams.py` for when work
is done. It cannot show a race between the lanes or blocks of one kernel, a misreading of PTX that it shares, or speed.
"""

import ctypes
import json
import os
from functools import cache

SETUP_VARIABLE = "RIGTUNE_EMULATED_GPUS"
CUDA_LIBRARY = "libcuda.so.1"
NVML_LIBRARY = "libnvidia-ml.so.1"


def loader(machine_of):
    """Return a stand-in for ctypes.CDLL. The emulator is imported only by a process that asks for a GPU."""

    class Loader(ctypes.CDLL):
        def __new__(cls, name=None, *arguments, **options):
            if name == CUDA_LIBRARY:
                return machine_of().cuda_library
            if name == NVML_LIBRARY:
                return machine_of().nvml_library
            return super().__new__(cls)

    return Loader


@cache
def machine_of_this_process():
    from emulated_gpu.machine import Machine

    return Machine(**json.loads(os.environ[SETUP_VARIABLE]))
