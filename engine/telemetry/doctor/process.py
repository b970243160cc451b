"""Checks of a running process: where its threads are, and where its weights lie."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.units import counted
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.doctor.survey import Survey
from rigtune.engine.telemetry.doctor.verdicts import Finding, Passed, Unchecked, Verdict
from rigtune.engine.telemetry.monitor.interpretation import describe_by_node
from rigtune.engine.telemetry.readings import ProcessReading

_MISPLACED_SHARE = 0.2
_MAIN_SHARE = 0.25  # of a process's pages; a smaller kind is not its weights


def check(survey: Survey) -> Iterator[Verdict]:
    topology = survey.topology
    sample = survey.observed.sample
    looks = survey.observed.busy_threads
    if not sample.process:
        return
    node_of = {cpu: core.node for core in topology.cores for cpu in core.cpus}
    threads = Counter(node_of.get(cpu) for look in looks for cpu in look)
    if not threads:
        yield Unchecked("shared-cores", "The process is idle. Have it generate text.", "check-again")
        return
    yield _cores(topology, looks)
    if "pages" in sample.unavailable:
        yield Unchecked.because("weights-on-wrong-node", sample.unavailable["pages"])
    elif len(topology.nodes) > 1:
        yield from _pages(topology, sample.process, threads)
    sockets = {topology.socket_of(node) for node in threads}
    attached = {topology.socket_of(gpu.node) for gpu in topology.gpus if gpu.node is not None}
    if sample.process.uses_cuda and attached and not attached & sockets:
        nodes = format_ids(gpu.node for gpu in topology.gpus if gpu.node is not None)
        yield Finding(
            "far-gpu",
            "medium",
            f"Every GPU is on node {nodes}, on another socket than the process's threads.",
            f"Start it with numactl --cpunodebind={nodes} --membind={nodes}, or move the card to their socket.",
        )


def _cores(topology: Topology, looks: list[list[int]]) -> Verdict:
    core_of = {cpu: core.cpus for core in topology.cores for cpu in core.cpus}
    threads = max(map(len, looks))
    doubled = round(median(len(look) - len({core_of.get(cpu, cpu) for cpu in look}) for look in looks))
    if not doubled:
        return Passed("shared-cores", f"Each of {counted(threads, 'busy thread')} has a physical core to itself.")
    cores = len(topology.cores)
    first_cpus = format_ids(core.cpus[0] for core in topology.cores)
    return Finding(
        "shared-cores",
        "high" if threads <= cores or threads > len(core_of) else "medium",  # filling every sibling may be meant
        f"{threads} busy threads run on only {threads - doubled} of the {cores} physical cores.",
        f"Start it with taskset -c {first_cpus}, and at most {counted(cores, 'thread')} (llama.cpp: -t {cores}).",
    )


def _pages(topology: Topology, process: ProcessReading, threads: Counter[int | None]) -> Iterator[Verdict]:
    with_memory = tuple(node.id for node in topology.nodes if node.memory_bytes != 0)
    homes: Counter[int] = Counter()
    for node, count in threads.items():
        homes[topology.nearest_memory(node, with_memory)] += count
    nodes = format_ids(homes)
    policy = f"numactl --membind={nodes}" if len(homes) == 1 else f"numactl --interleave={nodes}"
    kinds = {
        "weights-on-wrong-node": ("its own memory", process.own_bytes, f"Start it with {policy}."),
        "cached-model-on-wrong-node": (
            "the cached model file",
            process.model_bytes,
            "Cached pages stay where they were first read. Stop the process, run "
            f"dd if=MODEL.gguf iflag=nocache count=0 for each shard, and start it with {policy}.",
        ),
    }
    on_gpus = {gpu.memory_node for gpu in topology.gpus}
    all_bytes = sum(sum((by_node or {}).values()) for _, by_node, _ in kinds.values())
    for check_id, (name, everywhere, remedy) in kinds.items():
        by_node = {node: size_bytes for node, size_bytes in (everywhere or {}).items() if node not in on_gpus}
        total_bytes = sum(by_node.values())
        if not by_node or total_bytes < _MAIN_SHARE * all_bytes:
            continue
        # What a node holds beyond its share of the threads must be read from other nodes.
        surplus = sum(max(0.0, size / total_bytes - homes[node] / homes.total()) for node, size in by_node.items())
        held = describe_by_node(by_node)
        run = ", ".join(f"{count / homes.total():.0%} at node {node}" for node, count in sorted(homes.items()))
        evidence = f"The process has {name} as {held}, and its threads run {run}."
        if surplus > _MISPLACED_SHARE:
            yield Finding(check_id, "high", f"{evidence} At least {surplus:.0%} of it is out of place.", remedy)
        else:
            yield Passed(check_id, evidence)
