import click
import msgspec

from rigtune.app.cli.options import given, json_option, setting_options
from rigtune.app.cli.output import Output, print_table
from rigtune.engine.settings import Settings


@click.command("bandwidth")
@setting_options("threads", "cores", "nodes")
@json_option
@click.pass_obj
def command(output: Output, **flags: str | None) -> None:
    """Measure memory reads from each node to each node, and in total."""
    settings = Settings(**given(flags))
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.telemetry.bandwidth import measure_bandwidth

    found = measure_bandwidth(read_topology(), settings, output.report)

    def show() -> None:
        rows = [
            (c.cpu_node, c.memory_node, f"{c.bytes_per_second / 1e9:.1f} GB/s" if c.bytes_per_second else c.source)
            for c in found.matrix
        ]
        print_table([("CPU node", "Memory node", "Measured reads"), *rows])
        print(f"Total: {found.total_bytes_per_second / 1e9:.1f} GB/s, with {found.threads} threads on their own nodes")

    output.result(msgspec.structs.asdict(found), show)
