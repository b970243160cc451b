"""The emulated GPU must catch what a real one would get wrong, or the tests that run on it show nothing."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rigtune.engine.cuda.cards import visible_cards
from rigtune.engine.cuda.device import Device
from rigtune.engine.cuda.driver import GpuError
from rigtune.engine.cuda.kernels import rows
from rigtune.engine.cuda.kernels.buffers import ROW_WARPS, Rows
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.runtime.memory.regions import Region
from support.gpus import GIB, emulating

WRAPPER = Path(__file__).parents[2] / "with-emulated-gpus"
ROW_BYTES = 128


@contextmanager
def two_cards():
    pinned = Region(4096, huge_pages=False)
    pinned.bytes.view(np.float32)[:32] = np.arange(32)
    with emulating(GIB, GIB, patience_seconds=0.01) as machine, Device(visible_cards()[1]) as other:
        elsewhere = other.allocate(ROW_BYTES)
        other.clear(elsewhere, ROW_BYTES)
        with Device(visible_cards()[0]) as device:
            device.pin(pinned.address, pinned.size_bytes)
            stream = device.stream()

            def copy(source):
                out = Rows(device.mapped(pinned.address + 1024), ROW_BYTES, 32)
                arguments = {"source": Rows(source, ROW_BYTES, 32), "mailbox": out}
                stream.launch(device.bind(Kernel(rows.send, ROW_WARPS), arguments), (1, 1, 1), range(1))

            own = device.allocate(2 * ROW_BYTES)
            yield SimpleNamespace(**locals())


def test_work_waits_until_it_is_waited_for():
    with two_cards() as t:
        link, uploaded = t.device.stream(), t.device.event()
        link.upload(t.own, t.pinned.address, ROW_BYTES)
        link.record(uploaded)
        t.stream.wait_for_event(uploaded)
        t.copy(t.own)
        assert not t.pinned.bytes[1024:].any()
        t.stream.finish()
        np.testing.assert_array_equal(t.pinned.bytes[1024:].view(np.float32)[:32], np.arange(32))


def read_unfinished_upload(t):
    t.device.stream().upload(t.own, t.pinned.address, ROW_BYTES)
    t.copy(t.own)


def read_misaligned(t):
    t.device.clear(t.own, 2 * ROW_BYTES)
    t.copy(t.own + 2)


def read_past_the_end(t):
    t.device.clear(t.own, 2 * ROW_BYTES)
    t.copy(t.own + ROW_BYTES + 4)


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        (lambda t: t.copy(t.own), "unwritten"),
        (read_unfinished_upload, "unwritten"),
        (read_misaligned, "misaligned"),
        (read_past_the_end, "outside its memory"),
        (lambda t: t.copy(t.pinned.address), "outside its memory"),
        (lambda t: t.copy(t.elsewhere), "outside its memory"),
        (lambda t: t.stream.wait_for_flag(t.device.mapped(t.pinned.address + 2048)), "does not end"),
    ],
)
def test_a_mistake_is_a_fault(mistake, fault):
    with two_cards() as t:
        mistake(t)
        with pytest.raises(GpuError):
            t.stream.finish()
        assert fault in t.machine.faults.pop()


def test_the_wrapper_gives_any_command_its_cards_and_fails_on_a_fault_that_was_swallowed():
    program = """
import ctypes, pynvml
pynvml.nvmlInit()
print(pynvml.nvmlDeviceGetCount(), pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).total)
ctypes.CDLL("libcuda.so.1").cuMemFree_v2(1)
"""
    done = subprocess.run(
        [WRAPPER, "2", "--vram", "600MiB", sys.executable, "-c", program], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, f"2 {600 * 2**20}\n")
    assert "a call with no context" in done.stderr
