"""The one program that runs as root. It only reads, prints a JSON line per reading, and ends when its input closes.

Its sole argument is the number of a process, if one is watched. It needs nothing beyond Python's standard library.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

_printing = threading.Lock()


def _stream(name: str, read: Callable[[], object], rest_seconds: float | None) -> None:
    from rigtune.engine.telemetry.sources.problem import NeedsRootError, SourceError

    while True:
        try:
            message = {"name": name, "value": read()}
        except NeedsRootError as error:  # and this is root
            message = {"name": name, "reason": error.reason, "remedy": "Even root is refused, as in a container."}
        except SourceError as error:
            message = {"name": name, "reason": error.reason, "remedy": error.remedy}
        except OSError as error:
            message = {"name": name, "reason": f"Reading {name} failed: {error}."}
        with _printing:
            print(json.dumps(message), flush=True)
        if rest_seconds is None:
            return
        time.sleep(rest_seconds)


def main(arguments: list[str]) -> None:
    if len(arguments) > 1 or not all(argument.isascii() and argument.isdecimal() for argument in arguments):
        sys.exit("The only argument is a process number.")
    sys.path.append(str(Path(__file__).parents[5]))
    from rigtune.engine.machine.sysfs import LIVE_ROOT
    from rigtune.engine.telemetry.sources import process_pages
    from rigtune.engine.telemetry.sources.counters.rates import Counters
    from rigtune.engine.telemetry.sources.root import programs
    from rigtune.engine.telemetry.sources.temperatures import bmc

    streams: list[tuple[str, Callable[[], object], float | None]] = [
        ("counters", Counters(LIVE_ROOT).read, 1),
        ("bmc", bmc.Bmc(LIVE_ROOT).read, bmc.REST_SECONDS),
        ("memory table", programs.memory_table, None),
        *(("pages", process_pages.ProcessPages(LIVE_ROOT, int(pid)).read, 1) for pid in arguments),
    ]
    for stream in streams:
        threading.Thread(target=_stream, args=stream, daemon=True).start()
    while sys.stdin.buffer.read(4096):  # whatever is sent is ignored
        pass
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
