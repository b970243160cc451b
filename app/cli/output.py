"""Shows a command's events and result: as JSON lines, or for a person at a terminal."""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from rigtune.app.cli.results.base import Result
from rigtune.engine.base.events import Error, Event, Notice, Progress, Serving, Text
from rigtune.engine.base.files import json_bytes

if TYPE_CHECKING:
    import rich.progress


class JsonOutput:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    def report(self, event: Event) -> None:
        self._write(json_bytes(event))

    def result(self, result: Result, show: Callable[[], None]) -> None:
        self._write(result.as_json())

    def say(self, line: str) -> None:
        """Commentary is for people only."""

    def _write(self, line: bytes) -> None:
        with self._lock:
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()


class TerminalOutput:
    """Results go to standard output. Progress, warnings and errors go to standard error."""

    def __init__(self) -> None:
        self._bars: rich.progress.Progress | None = None
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._announced: set[str] = set()

    def report(self, event: Event) -> None:
        match event:
            case Progress():
                self._show_progress(event)
            case Notice():
                self.say(f"{event.level}: {event.message}")
            case Error():
                self._clear_bars()
                self.say(f"rigtune: {event.message}")
            case Serving():
                self._clear_bars()
                self.say(f"Serving at {event.url}/v1. Ctrl-C stops it.")
            case Text():
                self._clear_bars()
                print(event.text, end="", flush=True)

    def result(self, result: Result, show: Callable[[], None]) -> None:
        self._clear_bars()
        show()

    def say(self, line: str) -> None:
        print(printable(line), file=sys.stderr, flush=True)  # while bars are up, rich moves this above them

    def _show_progress(self, event: Progress) -> None:
        job = event.stage.partition(":")[0]  # the stages of one job share a bar
        if not sys.stderr.isatty():
            if job not in self._announced:
                self._announced.add(job)
                self.say(f"{job}...")
            return
        if self._bars is None:
            from rich import console, progress

            self._bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                console=console.Console(stderr=True),
                transient=True,
                auto_refresh=False,  # a redrawing thread would compete with the workers
                redirect_stdout=False,
            )
            self._bars.start()
        if job not in self._tasks:
            self._tasks[job] = self._bars.add_task(job)
        task = self._tasks[job]
        visible = event.done < event.total or not event.total
        self._bars.update(task, description=event.stage, completed=event.done, total=event.total, visible=visible)
        self._bars.refresh()

    def _clear_bars(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars = None
        self._tasks = {}


Output = JsonOutput | TerminalOutput


def printable(text: str) -> str:
    """Keep a line one line, and keep a file's metadata from sending commands to the terminal."""
    return text if text.isprintable() else "".join(character if character.isprintable() else " " for character in text)


def table_lines(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def print_table(rows: Iterable[Sequence[object]]) -> None:
    print(*table_lines(rows), sep="\n")
