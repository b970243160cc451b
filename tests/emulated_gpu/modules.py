"""What the driver does with PTX. This finds the kernel's source by the comment at its head, and compiles that."""

import ctypes
import hashlib
import importlib
import json
import re
from functools import cache
from pathlib import Path

from llvmlite import binding

from emulated_gpu import host_warp, memory
from rigtune.engine.base.files import cache_directory, replacing
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.staging.ptx import sources_digest

_LAUNCH = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3, *[ctypes.c_int32] * 3)


class Module:
    def __init__(self, ptx):
        module, function, warps, constants = json.loads(re.match(r"// Source: (.*)", ptx)[1])
        self.kernel = Kernel(getattr(importlib.import_module(module), function), warps, tuple(constants))
        self.entry = re.search(r"\.entry (\w+)", ptx)[1]
        self.capability = divmod(int(re.search(r"\.target sm_(\d+)", ptx)[1]), 10)
        self.most_threads = int(re.search(r"\.maxntid (\d+)", ptx)[1])
        self.parameter_bytes = [int(bits) // 8 for bits in re.findall(r"^\s*\.param \.\w(\d+) ", ptx, re.MULTILINE)]


@cache
def compiled(kernel):
    """Return its `launch`. Kernels are compiled when they first run, since a model loads more than a test uses."""
    for name in ("reach", "move_lanes", "forget"):
        binding.add_symbol(f"emulated_{name}", getattr(memory, name).address)
    processor = (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    machine = binding.Target.from_default_triple().create_target_machine(*processor, opt=1, jit=True)
    digest = hashlib.sha256(repr((processor, sources_digest(), Path(host_warp.__file__).read_text())).encode())
    path = cache_directory() / "emulated-kernels" / digest.hexdigest()[:16] / f"{kernel.name}.o"
    if not path.exists():
        with replacing(path) as new:
            new.write_bytes(machine.emit_object(host_warp.HostWarp(kernel).optimised(machine)))
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(str(path))
    engine.finalize_object()
    launch = _LAUNCH(engine.get_function_address(host_warp.ENTRY))
    launch.engine = engine
    return launch
