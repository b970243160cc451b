"""A server's output, kept in memory. In a file, a full disk or a limit on file sizes would end the server."""

import os
import select
import threading

_READ_BYTES = 2**16
_KEPT_BYTES = 2**14


class ServerLog:
    def __init__(self) -> None:
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._read_end, False)
        self._content = bytearray()
        self._taken_bytes = 0
        self._lock = threading.Lock()
        threading.Thread(target=self._follow, daemon=True).start()

    def fileno(self) -> int:
        """Where the server writes."""
        return self._write_end

    def text(self) -> str:
        """Everything written so far."""
        self._drain()
        return self._content.decode(errors="replace")

    def take_lines(self) -> list[str]:
        """Return the whole lines that are new. Only the last few are kept, since a server may run for weeks."""
        self._drain()
        with self._lock:
            end = self._content.rfind(b"\n") + 1
            new = self._content[self._taken_bytes : end]
            del self._content[: max(0, end - _KEPT_BYTES)]
            self._taken_bytes = min(end, _KEPT_BYTES)
        return new.decode(errors="replace").splitlines()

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
