"""Python runs this as it starts, in every process under `with-emulated-gpus`."""

import ctypes
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

import emulated_gpu

ctypes.CDLL = emulated_gpu.loader(emulated_gpu.machine_of_this_process)
