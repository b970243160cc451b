"""Compiles a kernel for a kind of GPU, which need not be present, and keeps the result on disk."""

import hashlib
import importlib.util
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.files import cache_directory, replacing
from rigtune.engine.cuda.launches import PRODUCT_PARAMETERS, SUM, SUM_PARAMETERS
from rigtune.engine.model import layouts

ENTRY = "rigtune_kernel"


def is_installed() -> bool:
    return importlib.util.find_spec("numba_cuda") is not None


def require_extra() -> None:
    if not is_installed():
        raise InputError("The expert cache needs numba-cuda. Install it with: pip install 'rigtune[cuda]'")


def ptx_of(name: str, capability: tuple[int, int]) -> str:
    from numba import cuda, types

    from rigtune.engine.cuda import kernels

    function = kernels.weighted_sum if name == SUM else kernels.product(name)
    parameters = SUM_PARAMETERS if name == SUM else PRODUCT_PARAMETERS
    kinds = [
        types.CPointer(getattr(types, kind[1:])) if kind[0] == "*" else getattr(types, kind)
        for kind in parameters.values()
    ]
    ptx = cuda.compile_ptx(function, types.void(*kinds), cc=capability, fastmath=True)[0]
    return str(ptx.replace(re.findall(r"\.entry (\w+)", ptx)[0], ENTRY))


def image_of(name: str, capability: tuple[int, int]) -> bytes:
    """Machine code, since a driver older than the toolkit refuses its PTX."""
    digest = hashlib.sha256(version("numba-cuda").encode())
    for source in [*sorted(Path(__file__).parent.glob("*.py")), Path(layouts.__file__)]:
        digest.update(source.read_bytes())
    architecture = "sm_{}{}".format(*capability)
    path = cache_directory() / "gpu-kernels" / digest.hexdigest()[:16] / f"{name}-{architecture}.cubin"
    with suppress(OSError):
        return path.read_bytes()
    from cuda.core import Linker, LinkerOptions, ObjectCode

    code = ObjectCode.from_ptx(ptx_of(name, capability).encode())
    image = bytes(Linker(code, options=LinkerOptions(arch=architecture)).link("cubin").code)
    with suppress(RigtuneError), replacing(path) as partial:
        partial.write_bytes(image)
    return image
