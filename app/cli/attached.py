"""The far end of `--host`. The command comes by standard input, so that no shell reads it and no list shows it."""

import io
import os
import signal
import sys
import threading

import msgspec

from rigtune.engine.base.errors import RigtuneError

COMMAND = "attached"
MISMATCH = "This machine has Rigtune"


class Order(msgspec.Struct):
    version: str
    arguments: list[str]
    input_text: str = ""
    sudo_password: str | None = None


def attach() -> list[str]:
    """Return the command's arguments. It is interrupted once its input closes, as when the connection drops."""
    from importlib.metadata import version

    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    if order.version != version("rigtune"):
        raise RigtuneError(f"{MISMATCH} {version('rigtune')}, and the window {order.version}.")
    if order.sudo_password is not None:
        from rigtune.engine.telemetry.sources.root.unlock import Unlocked

        Unlocked.sudo_password = order.sudo_password
    connection = os.dup(0)
    sys.stdin = io.TextIOWrapper(io.BytesIO(order.input_text.encode()), encoding="utf-8")

    def watch() -> None:
        os.read(connection, 1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    return order.arguments
