import math
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rigtune.app.cli.options import Duration, Number, json_option, pid_option, unlock_option
from rigtune.app.cli.output import JsonOutput, Output, printable
from rigtune.engine.base.errors import INTERRUPTED_STATUS, InputError
from rigtune.engine.base.events import Notice

if TYPE_CHECKING:
    from rigtune.app.cli.results.machine import MonitorEnd, SeriesSummary
    from rigtune.engine.telemetry.monitor.recording import Moment, Recording
    from rigtune.engine.telemetry.monitor.series import Tallies
    from rigtune.engine.telemetry.readings import Limits

    Moments = Generator[Moment, None, None]

_FILE = click.Path(path_type=Path)
_LONGEST_PAUSE_SECONDS = 2.0  # of a replay, where the recording has a gap
_FULL = "The recording reached its greatest size, and holds no later samples."


@click.command("monitor")
@pid_option
@click.option("--seconds", type=Duration(), help="Stop after this long, such as 30 or 10m. Default: at Ctrl-C.")
@click.option("--csv", "csv_path", type=_FILE, help="Also write every figure to this new file.")
@click.option("--record", type=_FILE, help="Also record to this new file, for --replay or the window.")
@click.option("--examine", is_flag=True, help="With --json, also report the doctor's findings, as they change.")
@click.option("--replay", type=_FILE, help="Play this recording instead of watching.")
@click.option("--example", is_flag=True, help="Play the synthetic recording of a two-socket, two-GPU rig.")
@click.option("--speed", type=Number(0.1, 1000, whole=False), help="Play this many times as fast as it was recorded.")
@click.option("--list", "listing", is_flag=True, help="List the largest processes, and stop.")
@unlock_option
@json_option
@click.pass_obj
def command(
    output: Output,
    pid: int | None,
    seconds: float | None,
    csv_path: Path | None,
    record: Path | None,
    examine: bool,
    replay: Path | None,
    example: bool,
    speed: float | None,
    listing: bool,
    unlock: bool,
) -> None:
    """Watch memory bandwidth, DIMM temperatures, GPUs, cores and token rates, once a second."""
    if listing:
        _list_processes(output)
        return
    if (replay or example) and (pid or record or examine or unlock or (replay and example)):
        raise click.UsageError(
            "--replay and --example each play a file, and take no --pid, --record, --examine or --unlock."
        )
    if speed and not (replay or example):
        raise click.UsageError("--speed is for --replay and --example.")
    _require_new(csv_path, record)
    from rigtune.engine.telemetry.monitor.recording import EXAMPLE, read_recording

    if replay or example:
        recording = read_recording(replay or EXAMPLE)
        output.report(Notice(recording.describe(), "note"))
        if speed is None:  # nobody watches a pipe
            speed = 1.0 if sys.stdout.isatty() else math.inf
        _show(output, _played(recording, speed), seconds, csv_path, recording)
    else:
        interval_seconds = min(1.0, max(0.1, seconds or 1.0))
        _show(output, _watched(output, pid, interval_seconds, record, examine, unlock), seconds, csv_path, None)


def _list_processes(output: Output) -> None:
    from rigtune.app.cli.results.machine import ProcessListResult
    from rigtune.engine.machine.processes import largest_processes

    processes = largest_processes()
    lines = [printable(process.describe()) for process in processes]
    output.result(ProcessListResult(processes), lambda: print(*lines, sep="\n"))


def _require_new(csv_path: Path | None, record: Path | None) -> None:
    if csv_path and record and csv_path.resolve() == record.resolve():
        raise click.UsageError("--csv and --record need a file each.")
    for path in (csv_path, record):
        if path and path.is_file() and path.stat().st_size:
            raise InputError(f"{path} exists already. Remove it, or choose another name.")


def _watched(
    output: Output, pid: int | None, interval_seconds: float, record: Path | None, examine: bool, unlock: bool
) -> "Moments":
    """Until the watched process ends."""
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.telemetry.doctor.examination import examine_with
    from rigtune.engine.telemetry.monitor.interpretation import limits_of
    from rigtune.engine.telemetry.monitor.recording import Header, Moment, RecordingWriter
    from rigtune.engine.telemetry.monitor.sampling import Monitor
    from rigtune.engine.telemetry.monitor.throttle import DropWatch
    from rigtune.engine.telemetry.records import Records

    topology = read_topology()
    records = Records(topology, output.report)
    drop_watch = DropWatch(topology)

    def recall() -> "Limits":
        if examine:  # by this process, so that unlocking asks for one password and not two
            output.report(examine_with(monitor, topology, output.report))
        return limits_of(topology, records.bandwidth(), records.throttle())

    with ExitStack() as stack:
        monitor = stack.enter_context(Monitor(topology, pid, unlock))
        writer = None
        if record:
            found = examine_with(monitor, topology, output.report)
            header = Header(found.topology, found.diagnosis, found.bandwidth)
            writer = stack.enter_context(RecordingWriter(stack.enter_context(record.open("wb")), header))
        seen_record_names = records.names()
        limits = recall()
        for sample in map(drop_watch.annotate, monitor.samples(interval_seconds)):
            records.remember(sample.drops, in_soak=False)
            record_names = records.names()
            if record_names != seen_record_names:  # another process may just have measured the ceiling
                seen_record_names = record_names
                limits = recall()
            if writer and not writer.is_full:
                writer.add(Moment(sample, limits))
                if writer.is_full:
                    output.report(Notice(_FULL))
                    stack.callback(output.say, _FULL)  # again, once the table no longer draws over it
            yield Moment(sample, limits)


def _played(recording: "Recording", speed: float) -> "Moments":
    shown_at = recording.times[0]
    for moment in recording:
        time.sleep(min(moment.sample.time - shown_at, _LONGEST_PAUSE_SECONDS) / speed)
        shown_at = moment.sample.time
        yield moment


def _show(
    output: Output, moments: "Moments", seconds: float | None, csv_path: Path | None, recording: "Recording | None"
) -> None:
    from rigtune.app.cli.live_table import LiveTable
    from rigtune.app.cli.results.machine import MonitorResult
    from rigtune.engine.telemetry.monitor.series import CsvLog, Tallies, core_figures, figures_of
    from rigtune.engine.telemetry.readings import Drop

    tallies = Tallies()
    drops: list[Drop] = []
    table = LiveTable(tallies, drops, recording.label if recording else "")
    labelled = recording.labelled if recording else list
    shown_limits = None
    first_at = None
    ended: MonitorEnd = "time" if recording else "process-ended"
    with closing(moments), ExitStack() as stack:
        log = None
        if csv_path:
            csv_file = stack.enter_context(csv_path.open("w", encoding="utf-8", newline=""))
            log = CsvLog(csv_file)
        try:
            for sample, limits in moments:
                if first_at is None:
                    first_at = sample.time
                    if not isinstance(output, JsonOutput):  # no sooner, since sudo may ask for a password
                        stack.enter_context(table)
                if limits != shown_limits:
                    shown_limits = limits
                    output.report(limits)
                drops += [drop for drop in sample.drops if drop.is_explained]
                figures = labelled(figures_of(sample))
                tallies.add(figures)
                output.report(sample)
                table.update(sample, limits)
                if log:
                    log.write(sample.time, figures + labelled(core_figures(sample)))
                    csv_file.flush()
                covered_seconds = sample.time - first_at + 1  # the first sample tells of the second before it
                if seconds and covered_seconds + 0.5 >= seconds:
                    ended = "time"
                    break
        except KeyboardInterrupt:
            ended = "interrupted"
    if ended == "process-ended":
        output.report(Notice("The process has ended. The readings so far are kept.", "note"))
    result = MonitorResult(
        ended=ended,
        summary=_summary_of(tallies),
        drops=drops,
        replayed=bool(recording),
        synthetic=bool(recording and recording.header.synthetic),
    )
    output.result(result, lambda: print(*table.lines(), sep="\n"))
    if ended == "interrupted":
        raise click.exceptions.Exit(INTERRUPTED_STATUS)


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
