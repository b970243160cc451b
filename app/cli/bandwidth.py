from typing import TYPE_CHECKING

import click
import msgspec

from rigtune.app.cli.options import Duration, given, json_option, setting_options, unlock_option
from rigtune.app.cli.output import Output, print_table, printable
from rigtune.engine.base.errors import INTERRUPTED_STATUS
from rigtune.engine.base.events import Event
from rigtune.engine.base.settings import Settings

if TYPE_CHECKING:
    from rigtune.engine.telemetry.readings import Bandwidth

_SAMPLES_PER_LINE = 30


@click.command("bandwidth")
@setting_options("threads", "cores", "nodes")
@click.option("--soak", type=Duration(), help="Then hold the load for this long, such as 10m, and watch the DIMMs.")
@unlock_option
@json_option
@click.pass_obj
def command(output: Output, soak: float | None, unlock: bool, **flags: str | None) -> None:
    """Measure memory reads and latency from each node to each node, in total, and by thread count."""
    settings = Settings(**given(flags))
    if unlock and not soak:
        raise click.UsageError("--unlock is for the temperatures of a --soak.")
    from rigtune.app.cli.results.machine import BandwidthResult, SoakResult
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.telemetry.bandwidth.measurement import measure_bandwidth
    from rigtune.engine.telemetry.bandwidth.soak import run_soak
    from rigtune.engine.telemetry.records import Ceiling, Records

    topology = read_topology()
    found = measure_bandwidth(topology, settings, output.report)
    if not given(flags):  # a part of the machine is not its ceiling
        Records(topology, output.report).add(Ceiling(found))
    if not soak:
        output.result(BandwidthResult(**msgspec.structs.asdict(found)), lambda: _show(found, []))
        return
    record, previous = run_soak(topology, settings, soak, unlock, _Commentary(output))
    summary = record.describe(previous)
    result = SoakResult(**msgspec.structs.asdict(found), soak=record, soak_summary=summary)
    output.result(result, lambda: _show(found, summary))
    if record.interrupted:
        raise click.exceptions.Exit(INTERRUPTED_STATUS)


class _Commentary:
    """Passes a soak's events on, and tells a person how it goes."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._samples = 0

    def __call__(self, event: Event) -> None:
        from rigtune.engine.telemetry.readings import MachineSample

        self._output.report(event)
        if isinstance(event, MachineSample) and event.bandwidth:
            if self._samples % _SAMPLES_PER_LINE == 0:
                rates = ", ".join(f"{part.place} {part.bytes_per_second / 1e9:.1f} GB/s" for part in event.bandwidth)
                dimm = event.hottest_dimm()
                hottest = f", {dimm.label} {dimm.celsius:.0f} °C" if dimm else ""
                self._output.say(f"{self._samples:5} s  {rates}{hottest}")
            self._samples += 1
            for drop in event.drops:
                self._output.say(drop.describe())


def _show(found: "Bandwidth", soak_summary: list[str]) -> None:
    rows = []
    for cell in found.matrix:
        if cell.bytes_per_second:
            figures = (f"{cell.bytes_per_second / 1e9:.1f} GB/s", f"{cell.latency_ns:.0f} ns")
        else:
            figures = (cell.source, "")
        rows.append((cell.cpu_node, cell.memory_node, *figures))
    print_table([("CPU node", "Memory node", "Measured reads", "Load latency"), *rows])
    print(f"Total: {found.describe()}\n")
    curve = [(point.threads, f"{point.bytes_per_second / 1e9:.1f}") for point in found.thread_curve]
    print_table(zip(("Threads", "GB/s"), *curve, strict=True))
    if soak_summary:
        print("", *map(printable, soak_summary), sep="\n")
