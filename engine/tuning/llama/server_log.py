"""A server's output, kept in memory. In a file, a full disk or a limit on file sizes would end the server."""

import os
import select
import threading

_READ_BYTES = 2**16


class ServerLog:
    def __init__(self) -> None:
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._read_end, False)
        self._content = bytearray()
        self._lock = threading.Lock()
        threading.Thread(target=self._follow, daemon=True).start()

    def fileno(self) -> int:
        """Where the server writes."""
        return self._write_end

    def text(self) -> str:
        """Everything written so far."""
        self._drain()
        return self._content.decode(errors="replace")

    def close(self) -> None:
        os.close(self._write_end)

    def _follow(self) -> None:
        """A server would stall on a full pipe."""
        readable = select.poll()
        readable.register(self._read_end, select.POLLIN)
        while self._drain():
            readable.poll()
        os.close(self._read_end)

    def _drain(self) -> bool:
        """Return whether more may come."""
        with self._lock:
            try:
                while piece := os.read(self._read_end, _READ_BYTES):
                    self._content += piece
            except BlockingIOError:
                return True
        return False
