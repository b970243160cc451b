import math
import time
from contextlib import ExitStack
from pathlib import Path

import click

from rigtune.app.cli.options import Duration, json_option, pid_option, unlock_option
from rigtune.app.cli.output import JsonOutput, Output, printable
from rigtune.engine.base.errors import INTERRUPTED_STATUS, InputError
from rigtune.engine.base.events import Notice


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
        from rigtune.engine.machine.processes import largest_processes

        listed = largest_processes()
        return output.result({"processes": listed}, lambda: print(*(printable(p.describe()) for p in listed), sep="\n"))
    from rigtune.app.cli.live_table import LiveTable
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.telemetry.monitor.interpretation import limits_of
    from rigtune.engine.telemetry.monitor.sampling import Monitor
    from rigtune.engine.telemetry.monitor.series import CsvLog, Tallies, core_figures, figures_of
    from rigtune.engine.telemetry.monitor.throttle import DropWatch
    from rigtune.engine.telemetry.readings import Drop
    from rigtune.engine.telemetry.records import Records

    topology, tallies, drops, ended = read_topology(), Tallies(), list[Drop](), "process-ended"
    records, watch, table = Records(topology, output.report), DropWatch(topology), LiveTable(tallies, drops)
    recalled: set[str] | None = None
    with ExitStack() as stack:
        monitor, log = stack.enter_context(Monitor(topology, pid, unlock)), None
        if csv_path:
            if csv_path.is_file() and csv_path.stat().st_size:
                raise InputError(f"{csv_path} exists already. Remove it, or choose another name.")
            log = CsvLog(file := stack.enter_context(csv_path.open("w", encoding="utf-8", newline="")))
        if not isinstance(output, JsonOutput):
            stack.enter_context(table)
        deadline = time.monotonic() + (seconds or math.inf)
        try:
            for sample in map(watch.annotate, monitor.samples(min(1.0, max(0.1, seconds or 1.0)))):
                records.remember(sample.drops, in_soak=False)
                # A drop that nothing explains is most likely a change in the work.
                drops += [drop for drop in sample.drops if drop.cause != "unknown"]
                if (stored := records.names()) != recalled:  # another process may just have measured the ceiling
                    recalled = stored
                    limits = limits_of(topology, records.bandwidth(), records.throttle())
                    output.report(limits)
                tallies.add(figures := figures_of(sample))
                output.report(sample)
                table.update(sample, limits)
                if log:
                    log.write(sample.time, figures + core_figures(sample))
                    file.flush()
                if time.monotonic() + 0.5 >= deadline:
                    ended = "time"
                    break
        except KeyboardInterrupt:
            ended = "interrupted"
    if ended == "process-ended":
        output.report(Notice(f"Process {pid} has ended. The readings so far are kept.", "note"))
    summary = [
        series._asdict() | {"minimum": t.least, "maximum": t.most, "average": t.total / t.count, "source": t.source}
        for series, t in tallies.items()
    ]
    output.result({"ended": ended, "summary": summary, "drops": drops}, lambda: print(*table.lines(), sep="\n"))
    if ended == "interrupted":
        raise click.exceptions.Exit(INTERRUPTED_STATUS)
