"""Another machine's history, with the methods of this one's that the History page uses."""

import msgspec

from rigtune.app.hosts import Remote
from rigtune.engine.tuning.store.history import Run


class _Listed(msgspec.Struct):
    runs: list[Run]


class RemoteHistory:
    def __init__(self, host: Remote) -> None:
        self._host = host

    def runs(self) -> list[Run]:
        return self._host.call(["history", "--no-trials"], _Listed).runs

    def run(self, number: int) -> Run:
        """A listing leaves the trials out, and a comparison does not."""
        return self._host.call(["history", "--compare", str(number), str(number)], _Listed).runs[0]

    def change(self, run: int, note: str | None = None, deleted: bool | None = None) -> None:
        flags = ["--note", str(run), note] if note is not None else ["--delete" if deleted else "--restore", str(run)]
        self._host.call(["history", "--no-trials", *flags], _Listed)
