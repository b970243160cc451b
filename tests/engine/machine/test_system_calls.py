import ctypes
import ctypes.util
import errno
import mmap
import platform
import sys
from typing import get_args

import numpy as np
import pytest

from rigtune.engine.machine.memory import pages
from rigtune.engine.machine.system_calls import NUMBERS, Call, number_of


@pytest.mark.parametrize("architecture", NUMBERS)
def test_numbers_agree_with_libseccomp(monkeypatch, architecture):
    seccomp = ctypes.CDLL(ctypes.util.find_library("seccomp") or pytest.skip("libseccomp is not installed"))
    token = seccomp.seccomp_arch_resolve_name(architecture.encode())
    if not token:
        pytest.skip(f"this libseccomp does not know {architecture}")
    monkeypatch.setattr(platform, "machine", lambda: architecture)
    for call in get_args(Call):
        assert number_of(call) == seccomp.seccomp_syscall_resolve_name_arch(token, call.encode()), call


@pytest.mark.parametrize(("architecture", "bits"), [("sparc64", 64), ("x86_64", 32)])
def test_no_call_is_guessed(monkeypatch, architecture, bits):
    monkeypatch.setattr(platform, "machine", lambda: architecture)
    monkeypatch.setattr(sys, "maxsize", 2 ** (bits - 1) - 1)
    with pytest.raises(OSError, match=architecture) as raised:
        pages.read_policy(0)
    assert raised.value.errno == errno.ENOSYS


def test_a_policy_is_read_back():
    memory = np.frombuffer(mmap.mmap(-1, pages.PAGE_BYTES, mmap.MAP_PRIVATE), np.uint8)
    try:
        pages.set_policy(memory.ctypes.data, memory.size, pages.on_nodes((0,)))
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS):
            raise
        pytest.skip(f"the kernel refuses memory policies: {error.strerror}")
    assert pages.read_policy(memory.ctypes.data) == pages.Policy("bind", (0,))
