import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.commands import free_port, wait_until
from support.machines import install_program


@pytest.fixture(autouse=True)
def needs_root():
    if os.geteuid():
        pytest.skip("these start services and install packages, which needs root")


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    """A server on loopback, which the `ssh` on the path knows by any name. Yields the far side's data folder."""
    if not shutil.which("sshd"):
        pytest.skip("openssh-server is not installed")
    port, far = free_port(), tmp_path / "far"
    for key in ("host", "user"):
        subprocess.check_call(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key])
    variables = {"XDG_DATA_HOME": far, "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    variables |= {name: os.environ[name] for name in ("XDG_CACHE_HOME", "XDG_RUNTIME_DIR")}
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/user.pub\n"
        f"StrictModes no\nPidFile none\nUsePAM yes\nSetEnv {' '.join(f'{n}={v}' for n, v in variables.items())}\n"
    )
    (tmp_path / "config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {tmp_path}/user\nBatchMode yes\nLogLevel error\n"
        f"StrictHostKeyChecking no\nUserKnownHostsFile {tmp_path}/known\n"
    )
    install_program(monkeypatch, tmp_path, "ssh", f'exec {shutil.which("ssh")} -F {tmp_path}/config "$@"')
    Path("/run/sshd").mkdir(exist_ok=True)

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([shutil.which("sshd"), "-D", "-f", tmp_path / "sshd_config"]) as server:
        try:
            wait_until(listens)
            yield far / "rigtune"
        finally:
            server.terminate()
