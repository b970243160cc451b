"""Emulated GPUs within the test's own process."""

import ctypes
from contextlib import contextmanager

import pynvml
import pytest

import emulated_gpu
from emulated_gpu.machine import Machine
from rigtune.engine.cuda.driver import open_driver
from rigtune.engine.runtime.probes.trust import Trust

GIB = 2**30
MIB = 2**20


@contextmanager
def emulating(*vram_bytes, probed=False, **options):
    """At the end no fault may have been seen, unless the test took it from the list, and nothing may still be held."""
    machine = Machine(vram_bytes, **options)
    loader = emulated_gpu.loader(lambda: machine)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ctypes, "CDLL", loader)
        patch.setattr(pynvml, "CDLL", loader)
        patch.setattr(pynvml, "nvmlLib", None)
        patch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        for variable in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
            patch.delenv(variable, raising=False)
        if not probed:  # their launches would hide whether a test's own model reached the cards
            patch.setattr(Trust, "require", lambda *arguments: None)
        open_driver.cache_clear()
        try:
            yield machine
        finally:
            open_driver.cache_clear()
    assert not machine.faults
    assert not machine.cuda.objects and not machine.pinned.ends
    assert not any(card.retained or card.memory.sizes for card in machine.cards)


def launches_of(card, function_name):
    return sum(count for kernel, count in card.launches.items() if kernel.function.__name__ == function_name)
