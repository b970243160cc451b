import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from rigtune.app.cli.options import Duration, json_option, pid_option, unlock_option
from rigtune.app.cli.output import JsonOutput, Output, printable
from rigtune.engine.base.errors import INTERRUPTED_STATUS, InputError
from rigtune.engine.base.events import Notice

if TYPE_CHECKING:
    from rigtune.app.cli.results.machine import SeriesSummary
    from rigtune.engine.telemetry.monitor.series import Tallies


@click.command("monitor")
@pid_option
@click.option("--seconds", type=Duration(), help="Stop after this long, such as 30 or 10m. Default: at Ctrl-C.")
@click.option("--csv", "csv_path", type=click.Path(path_type=Path), help="Also write every figure to this new file.")
@click.option("--list", "listing", is_flag=True, help="List the largest processes, and stop.")
@unlock_option
@json_option
@click.pass_obj
def command(
    output: Output, pid: int | None, seconds: float | None, csv_path: Path | None, listing: bool, unlock: bool
) -> None:
    """Watch memory bandwidth, DIMM temperatures, GPUs, cores and token rates, once a second."""
    if listing:
        _list_processes(output)
    else:
        _watch(output, pid, seconds, csv_path, unlock)


def _list_processes(output: Output) -> None:
    from rigtune.app.cli.results.machine import ProcessListResult
    from rigtune.engine.machine.processes import largest_processes

    processes = largest_processes()
    lines = [printable(process.describe()) for process in processes]
    output.result(ProcessListResult(processes), lambda: print(*lines, sep="\n"))


def _watch(output: Output, pid: int | None, seconds: float | None, csv_path: Path | None, unlock: bool) -> None:
    from rigtune.app.cli.live_table import LiveTable
    from rigtune.app.cli.results.machine import MonitorEnd, MonitorResult
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.telemetry.monitor.interpretation import limits_of
    from rigtune.engine.telemetry.monitor.sampling import Monitor
    from rigtune.engine.telemetry.monitor.series import CsvLog, Tallies, core_figures, figures_of
    from rigtune.engine.telemetry.monitor.throttle import DropWatch
    from rigtune.engine.telemetry.readings import Drop
    from rigtune.engine.telemetry.records import Records

    topology = read_topology()
    records = Records(topology, output.report)
    drop_watch = DropWatch(topology)
    tallies = Tallies()
    drops: list[Drop] = []
    table = LiveTable(tallies, drops)
    ended: MonitorEnd = "process-ended"
    seen_record_names: set[str] | None = None
    interval_seconds = min(1.0, max(0.1, seconds or 1.0))
    with ExitStack() as stack:
        monitor = stack.enter_context(Monitor(topology, pid, unlock))
        log = None
        if csv_path:
            csv_file = stack.enter_context(_create(csv_path))
            log = CsvLog(csv_file)
        if not isinstance(output, JsonOutput):
            stack.enter_context(table)
        deadline = time.monotonic() + (seconds or math.inf)
        try:
            for sample in map(drop_watch.annotate, monitor.samples(interval_seconds)):
                records.remember(sample.drops, in_soak=False)
                # A drop that nothing explains is most likely a change in the work.
                drops += [drop for drop in sample.drops if drop.cause != "unknown"]
                record_names = records.names()
                if record_names != seen_record_names:  # another process may just have measured the ceiling
                    seen_record_names = record_names
                    limits = limits_of(topology, records.bandwidth(), records.throttle())
                    output.report(limits)
                figures = figures_of(sample)
                tallies.add(figures)
                output.report(sample)
                table.update(sample, limits)
                if log:
                    log.write(sample.time, figures + core_figures(sample))
                    csv_file.flush()
                if time.monotonic() + 0.5 >= deadline:
                    ended = "time"
                    break
        except KeyboardInterrupt:
            ended = "interrupted"
    if ended == "process-ended":
        output.report(Notice(f"Process {pid} has ended. The readings so far are kept.", "note"))
    result = MonitorResult(ended=ended, summary=_summary_of(tallies), drops=drops)
    output.result(result, lambda: print(*table.lines(), sep="\n"))
    if ended == "interrupted":
        raise click.exceptions.Exit(INTERRUPTED_STATUS)


def _create(csv_path: Path) -> TextIO:
    if csv_path.is_file() and csv_path.stat().st_size:
        raise InputError(f"{csv_path} exists already. Remove it, or choose another name.")
    return csv_path.open("w", encoding="utf-8", newline="")


def _summary_of(tallies: "Tallies") -> "list[SeriesSummary]":
    from rigtune.app.cli.results.machine import SeriesSummary

    return [
        SeriesSummary(
            **series._asdict(),
            minimum=tally.least,
            maximum=tally.most,
            average=tally.total / tally.count,
            source=tally.source,
        )
        for series, tally in tallies.items()
    ]
