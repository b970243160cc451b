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
from typing import Any, NamedTuple

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target

from rigtune.engine.base.events import Notice, Progress, Report
from rigtune.engine.base.files import cache_directory
from rigtune.engine.kernels.codegen import target
from rigtune.engine.kernels.codegen.prefetch import Prefetch
from rigtune.engine.kernels.codegen.records import Address, Record
from rigtune.engine.model.layouts import LAYOUTS

_ENGINE = Path(__file__).parents[1]
# Every file whose text can end up in compiled code.
_SOURCE_PATTERNS = (
    "kernels/**/*.py",
    "expert_cache/kernels/*.py",
    "machine/system_calls.py",
    "model/kv_layout.py",
    "model/layouts.py",
    "model/tensor_types.py",
    "plan/operands.py",
    "base/units.py",
)
_SPARE_BYTES = 2**20
_loaded: dict["Kernel", "_Code"] = {}
_compiling = threading.Lock()


class CompileProgress(Progress, frozen=True):
    """The tuner stops its clock for these, until one is done."""

    @classmethod
    def of(cls, done: int, total: int) -> Progress:
        return cls("Compiling kernels (once per machine)", done, total)


@dataclass(frozen=True)
class Kernel:
    """A function of records and integers, or a function that makes one for a weight type and a way to prefetch."""

    function: Callable[..., Any]
    weight_type: str | None = None
    prefetch: Prefetch | None = None

    @property
    def name(self) -> str:
        parts = [self.function.__name__]
        if self.weight_type:
            parts.append(self.weight_type)
        parts += [str(int(number)) for number in self.prefetch or ()]
        return "_".join(parts)

    @property
    def address(self) -> Address:
        return _load(self).address

    def __call__(self, *integers: int) -> None:
        """Run it, without the GIL."""
        self.callable(len(integers))(*integers)

    def callable(self, argument_count: int) -> Callable[..., None]:
        """To be kept by what runs between two tokens, when even a look-up misses every cache."""
        return _callable(self.address, argument_count)


class _Code(NamedTuple):
    address: Address
    owner: Any  # of the memory at that address
    from_disk: bool


def prepare(kernels: Iterable[Kernel], report: Report) -> None:
    """Compile or load the kernels now, showing progress."""
    missing = [kernel for kernel in dict.fromkeys(kernels) if kernel not in _loaded]
    if not missing:
        return
    if not _can_keep():
        cause = f"{cache_directory()} is full or read-only"
        report(Notice(f"{cause}, so kernels are compiled at every start. Set RIGTUNE_CACHE."))
    # numba names an index MODULE.FUNCTION-LINE.
    on_disk = {index.name.split("-")[0].partition(".")[2] for index in _directory().glob("*/*.nbi")}
    all_on_disk = all(kernel.name in on_disk for kernel in missing)
    progress = partial(Progress, "Loading kernels") if all_on_disk else CompileProgress.of
    for done, kernel in enumerate(missing):
        report(progress(done, len(missing)))
        _load(kernel)
    report(progress(len(missing), len(missing)))


def source_files() -> list[Path]:
    return [path for pattern in _SOURCE_PATTERNS for path in sorted(_ENGINE.glob(pattern))]


@cache
def _callable(address: Address, argument_count: int) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * argument_count)(address)


@cache
def _directory() -> Path:
    """Name the cache after everything that shapes the code: numba itself watches only a kernel's own file."""
    compiler = (numba.__version__, llvmlite.__version__, target.CPU_NAME, target.FEATURES, target.TARGET)
    digest = hashlib.sha256(repr(compiler).encode())
    for source in source_files():
        digest.update(source.read_bytes())
    return cache_directory() / "kernels" / digest.hexdigest()[:16]


def _load(kernel: Kernel) -> _Code:
    with _compiling:
        if kernel not in _loaded:
            _loaded[kernel] = _read_or_compile(kernel)
        return _loaded[kernel]


def _specialised(kernel: Kernel) -> Callable[..., Any]:
    if not kernel.weight_type:
        return kernel.function
    # Staged code takes its constants as integers.
    constants = [list(LAYOUTS).index(kernel.weight_type), *map(int, kernel.prefetch or ())]
    function = kernel.function(*constants)
    function.__qualname__ = kernel.name  # a cache file each, so that two processes never race on one index
    return function


def _numba_type(parameter: inspect.Parameter) -> Any:
    is_record = issubclass(parameter.annotation, Record)
    return numba.from_dtype(parameter.annotation.dtype) if is_record else numba.int64


def _read_or_compile(kernel: Kernel) -> _Code:
    function = _specialised(kernel)
    signature = numba.void(*map(_numba_type, inspect.signature(function).parameters.values()))
    # Given a folder that it cannot write, numba would keep the kernel beside its source, under no key of ours.
    if not _can_keep():
        return _compile(function, signature, keep=False)
    callers_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_directory())
    try:
        with suppress(Exception):  # a damaged file raises whatever unpickling it does
            return _read(function, signature) or _compile(function, signature, keep=True)
        with suppress(OSError):
            for damaged in _directory().glob(f"*/*.{kernel.name}-*"):
                damaged.unlink()
            return _compile(function, signature, keep=True)
        return _compile(function, signature, keep=False)
    finally:
        numba.config.CACHE_DIR = callers_directory


def _read(function: Callable[..., Any], signature: Any) -> _Code | None:
    """numba's own way to its cache first imports all that compiling needs, which would double the engine's start."""
    kept = FunctionCache(function)._load_overload(signature, cpu_target.target_context)
    if kept is None:
        return None
    return _Code(kept.library.get_pointer_to_function(kept.fndesc.llvm_cfunc_wrapper_name), kept, from_disk=True)


def _compile(function: Callable[..., Any], signature: Any, keep: bool) -> _Code:
    compiled = numba.cfunc(signature, cache=keep, error_model="numpy", _nrt=False)(function)
    return _Code(compiled.address, compiled, from_disk=bool(compiled.cache_hits))


def _can_keep() -> bool:
    with suppress(OSError):
        _directory().mkdir(parents=True, exist_ok=True)
        return os.access(_directory(), os.W_OK) and shutil.disk_usage(_directory()).free > _SPARE_BYTES
    return False
