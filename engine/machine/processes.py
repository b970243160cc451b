"""Lists the largest processes, since one that holds a model is among them."""

import msgspec
import psutil

from rigtune.engine.base.units import format_bytes

_LISTED = 12


class Listed(msgspec.Struct):
    pid: int
    name: str
    resident_bytes: int

    def describe(self) -> str:
        return f"{self.pid} {self.name}, {format_bytes(self.resident_bytes)}"


def largest_processes() -> list[Listed]:
    known = (process.info for process in psutil.process_iter(["pid", "name", "memory_info"]))
    sized = (Listed(info["pid"], info["name"] or "", info["memory_info"].rss) for info in known if info["memory_info"])
    return sorted(sized, key=lambda listed: -listed.resident_bytes)[:_LISTED]
