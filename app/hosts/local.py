"""Starts commands on this machine."""

import sys

from rigtune.app.hosts.transport import Invocation


class Local:
    name = ""

    def invocation(self, arguments: list[str], input_text: str, sudo_password: str | None) -> Invocation:
        """pkexec asks for its own password."""
        words = [sys.executable, "-P", "-m", "rigtune", *arguments]
        return Invocation(words, input_text.encode(errors="surrogateescape"), stops_with_input=False)

    def explain(self, title: str, status: int | None, message: str) -> str:
        return message or f"{title} ended unexpectedly, perhaps for lack of memory. Try again."
