"""Compiles the kernels that a model needs, keeps them on disk, and hands out their addresses."""

import ctypes
import hashlib
import inspect
import os
import shutil
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from rigtune.engine.base.events import Notice, Progress, Report
from rigtune.engine.base.files import cache_directory
from rigtune.engine.kernels.codegen import prefetch, target
from rigtune.engine.kernels.threads.worker import WORKER
from rigtune.engine.model import header, kv_layout, layouts
from rigtune.engine.plan import operations

COMPILING = "Compiling kernels (once per machine)"
_SPARE_BYTES = 2**20
_loaded: dict["Kernel", Any] = {}
_compiling = threading.Lock()


@dataclass(frozen=True)
class Kernel:
    """A step over a worker and its `arguments`, the form of a function for one `weight_type`, or a plain function."""

    function: Callable[..., Any]
    arguments: np.dtype | None = None
    weight_type: str | None = None

    @property
    def address(self) -> int:
        return _load(self).address

    def __call__(self, *integers: int) -> None:
        """Run it, without the GIL."""
        _callable(self.address, len(integers))(*integers)


def prepare(kernels: Iterable[Kernel], report: Report) -> None:
    """Compile or load the kernels now, showing progress."""
    missing = [kernel for kernel in dict.fromkeys(kernels) if kernel not in _loaded]
    if missing and not _can_keep():
        report(
            Notice(
                f"{cache_directory()} is full or read-only, so kernels are compiled at every start. Set RIGTUNE_CACHE."
            )
        )
    on_disk = {index.name.split("-")[0].partition(".")[2] for index in _directory().glob("*/*.nbi")}
    stage = "Loading kernels" if on_disk >= set(map(_name, missing)) else COMPILING
    for done, kernel in enumerate(missing):
        report(Progress(stage, done, len(missing)))
        _load(kernel)
    if missing:
        report(Progress(stage, len(missing), len(missing)))


@cache
def _callable(address: int, argument_count: int) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * argument_count)(address)


@cache
def _directory() -> Path:
    """Name the cache after everything that shapes the code: numba itself watches only a kernel's own file."""
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__} {target.CPU_NAME} {target.FEATURES}".encode())
    digest.update(str(prefetch.STYLE).encode())
    layout_sources = [Path(inspect.getfile(module)) for module in (header, kv_layout, layouts, operations)]
    for source in sorted(Path(__file__).parents[1].glob("**/kernels/**/*.py")) + layout_sources:
        digest.update(source.read_bytes())
    return cache_directory() / "kernels" / digest.hexdigest()[:16]


def _name(kernel: Kernel) -> str:
    return kernel.function.__name__ + (f"_{kernel.weight_type}" if kernel.weight_type else "")


def _load(kernel: Kernel) -> Any:
    with _compiling:
        if kernel not in _loaded:
            _loaded[kernel] = _compile(kernel)
        return _loaded[kernel]


def _compile(kernel: Kernel) -> Any:
    function = kernel.function
    if kernel.weight_type:
        function = function(list(layouts.LAYOUTS).index(kernel.weight_type))
        function.__qualname__ = _name(kernel)  # a cache file each, so that two processes never race on one index
    if kernel.arguments is None:
        signature = numba.void(*[numba.int64] * function.__code__.co_argcount)
    else:
        signature = numba.void(numba.from_dtype(WORKER), numba.from_dtype(kernel.arguments))
    build = partial(numba.cfunc, signature, error_model="numpy", _nrt=False)
    hosts_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_directory())
    try:
        # Given a folder that it cannot write, numba would keep the kernel beside its source, under no key of ours.
        cached_attempts = 2 if _can_keep() else 0
        for _ in range(cached_attempts):
            with suppress(Exception):  # a damaged file raises whatever unpickling it does
                return build(cache=True)(function)
            with suppress(OSError):
                for damaged in _directory().glob(f"*/*.{_name(kernel)}-*"):
                    damaged.unlink()
        return build(cache=False)(function)
    finally:
        numba.config.CACHE_DIR = hosts_directory


def _can_keep() -> bool:
    with suppress(OSError):
        _directory().mkdir(parents=True, exist_ok=True)
        return os.access(_directory(), os.W_OK) and shutil.disk_usage(_directory()).free > _SPARE_BYTES
    return False
