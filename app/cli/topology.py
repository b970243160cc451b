from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from rigtune.app.cli.options import Number, json_option, setting_options, sysroot_option
from rigtune.app.cli.output import Output, print_table, printable
from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes

if TYPE_CHECKING:
    from rigtune.engine.machine.topology import Topology

_NO_DIMMS = "unavailable: no memory modules are listed."


@click.command("topology")
@sysroot_option
@click.option("--pick", type=Number(1), metavar="N", help="Print the best N CPUs for threads, as a list.")
@setting_options("nodes")
@json_option
@click.pass_obj
def command(output: Output, sysroot: Path, pick: int | None, nodes: str | None) -> None:
    """Show sockets, NUMA nodes, cores and GPUs, and what this process may use."""
    from rigtune.app.cli.results.machine import PickResult, TopologyResult
    from rigtune.engine.machine.sysfs import LIVE_ROOT
    from rigtune.engine.machine.topology import read_topology

    topology = read_topology(sysroot)
    if pick:
        from rigtune.engine.machine.cores import choose_cpus

        choice = choose_cpus(topology, "smt", Settings(nodes=nodes).nodes)
        cpus = format_ids(cpu.id for cpu in choice.order[:pick])
        output.result(PickResult(cpus), lambda: print(cpus))
        return
    if nodes:
        raise click.UsageError("--nodes is for --pick.")
    no_dimms = f"{_NO_DIMMS} Try rigtune doctor --unlock." if sysroot == LIVE_ROOT else _NO_DIMMS
    result = TopologyResult(**msgspec.structs.asdict(topology), dimms_source="firmware" if topology.dimms else no_dimms)
    output.result(result, lambda: _show(topology, no_dimms))


def _show(topology: "Topology", no_dimms: str) -> None:
    print(printable(topology.describe()), *topology.remarks(), "", sep="\n")
    rows: list[tuple[object, ...]] = [("Node", "Socket", "Cores", "CPUs", "L3 domains", "Memory", "Distances")]
    for node in topology.nodes:
        cores = [core for core in topology.cores if core.node == node.id]
        slow = sum(core.efficiency for core in cores)
        rows.append(
            (
                node.id,
                format_ids(topology.packages.index(core.package) for core in cores) or "none",
                f"{len(cores) - slow}P + {slow}E" if slow else len(cores),
                format_ids(node.cpus) or "none",
                len({core.l3 for core in cores} - {None}),
                "unavailable" if node.memory_bytes is None else format_bytes(node.memory_bytes),
                " ".join(map(str, node.distances.values())) or "unavailable",
            )
        )
    print_table(rows)
    print()
    dimms = [("DIMM", slot.describe()) for slot in topology.slots]
    print_table(
        [
            ("Allowed CPUs", format_ids(topology.allowed_cpus)),
            ("Allowed memory", f"node {format_ids(topology.allowed_memory_nodes)}"),
            *(("Graphics", gpu.describe()) for gpu in topology.gpus),
            *(dimms or [("DIMMs", no_dimms)]),
        ]
    )
