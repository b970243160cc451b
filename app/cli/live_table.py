"""The monitor's table, redrawn in place in a terminal. Plain escape codes cost a tenth of what rich's layout does."""

import shutil
import sys
import textwrap

from rigtune.app.cli.output import printable, table_lines
from rigtune.engine.machine.cores import grouped
from rigtune.engine.telemetry.monitor.interpretation import describe_gpu, describe_process, headline
from rigtune.engine.telemetry.monitor.series import PANELS, Tallies
from rigtune.engine.telemetry.readings import Drop, Limits, MachineSample

_ENTER_SCREEN = "\x1b[?1049h"
_LEAVE_SCREEN = "\x1b[?1049l"
_HOME = "\x1b[H"
_CLEAR_LINE = "\x1b[K"
_CLEAR_BELOW = "\x1b[J"
_BARS = "▁▂▃▄▅▆▇█"


class LiveTable:
    """Draws only while entered. Into a pipe or a file, it writes a line per sample instead."""

    def __init__(self, tallies: Tallies, drops: list[Drop], label: str = "") -> None:
        """`label` comes before each headline, to tell a replay from this machine."""
        self._label = f"{label.capitalize()}: " if label else ""
        self._tallies = tallies
        self._drops = drops
        self._entered = False
        self._latest: tuple[MachineSample, Limits] | None = None

    def __enter__(self) -> None:
        self._entered = True
        if sys.stdout.isatty():
            print(_ENTER_SCREEN, end="", flush=True)

    def __exit__(self, *error: object) -> None:
        if sys.stdout.isatty():
            print(_LEAVE_SCREEN, end="", flush=True)

    def update(self, sample: MachineSample, limits: Limits) -> None:
        self._latest = (sample, limits)
        if self._entered and not sys.stdout.isatty():
            print(self._label + printable(headline(sample, limits)), flush=True)
        elif self._entered:
            columns, rows = shutil.get_terminal_size()
            lines = self.lines(columns - 1)
            if len(lines) > rows:
                lines[rows - 1 :] = [f"{len(lines) - rows + 1} more lines: enlarge the terminal, or press Ctrl-C."]
            print(_HOME + f"{_CLEAR_LINE}\n".join(line[: columns - 1] for line in lines) + _CLEAR_BELOW, end="")
            sys.stdout.flush()

    def lines(self, width: int = 119) -> list[str]:
        if not self._latest:
            return ["No sample was taken."]
        sample, limits = self._latest
        rows = [["", "", "Now", "Min", "Max", "Average", "", "Source"]]
        for panel, title in PANELS.items():
            for index, (series, tally) in enumerate(self._tallies.of_panel(panel)):
                name = f"{series.place}: {series.name}" if panel == "dimms" and series.place else series.name
                rows.append(["" if index else title, name, *tally.cells(), series.unit, tally.source])
        strips = []
        for cores in grouped(sample.cores, lambda core: core.node):
            bars = "".join(_bar_of(core.load) for core in cores)
            strips.append(f"Cores of node {cores[0].node}  {bars}")
        notes = [describe_process(sample.process)] if sample.process else []
        notes += map(describe_gpu, sample.gpus)
        for panel, title in PANELS.items():
            if panel in sample.unavailable:
                notes.append(f"{title}: {sample.unavailable[panel]}")

        def wrapped(texts: list[str]) -> list[str]:
            return [line for text in texts for line in textwrap.wrap(printable(text), width, subsequent_indent="  ")]

        lead = wrapped([self._label + headline(sample, limits), *(drop.describe() for drop in self._drops[-3:])])
        return [*lead, "", *table_lines(rows), "", *strips, "", *wrapped(notes)]


def _bar_of(load: float | None) -> str:
    return "?" if load is None else _BARS[round(load * (len(_BARS) - 1))]
