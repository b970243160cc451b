"""Rigtune's public API. Every submodule is internal and may change."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rigtune.engine.base.errors import InputError, RigtuneError
    from rigtune.engine.runtime.api import Engine
    from rigtune.engine.base.settings import Settings

__all__ = ["Engine", "InputError", "RigtuneError", "Settings"]

_MODULES = {"Engine": "runtime.api", "InputError": "base.errors", "RigtuneError": "base.errors", "Settings": "base.settings"}


def __getattr__(name: str) -> object:
    # Imported on first use, so that the window and the quick commands never load numba.
    if name not in _MODULES:
        raise AttributeError(f"module 'rigtune' has no attribute {name!r}")
    return getattr(import_module(f"rigtune.engine.{_MODULES[name]}"), name)
