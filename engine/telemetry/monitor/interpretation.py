"""What a sample means, in sentences, given what is remembered of the machine."""

from rigtune.engine.base.units import format_bytes
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.monitor.bottleneck import Kind, bottleneck_of
from rigtune.engine.telemetry.readings import Bandwidth, Drop, GpuReading, Limits, MachineSample, ProcessReading

_BOTTLENECKS: dict[Kind, str] = {
    "disk": "Likely bottleneck: the disk, which the process is reading.",
    "gpu": "Likely bottleneck: {name}.",
    "idle": "Idle.",
    "heat": "Likely bottleneck: heat: {name} is at this machine's throttle point.",
    "no-traffic-reading": "The bottleneck is unknown without a live reading of memory traffic.",
    "no-ceiling": "The bottleneck is unknown until the ceiling is measured.",
    "cores": "Likely bottleneck: the cores or the socket link, since memory has room.",
    "maybe-memory": "The bottleneck may be memory: measure the ceiling on an idle machine to tell.",
    "one-memory": "Likely bottleneck: the memory of {name}, while other memory has room.",
    "memory": "Likely bottleneck: memory bandwidth.",
}


def limits_of(topology: Topology, bandwidth: Bandwidth | None, throttle: Drop | None) -> Limits:
    return Limits(
        node_sockets={node.id: topology.socket_of(node.id) for node in topology.nodes},
        ceilings=_ceilings(topology, bandwidth) if bandwidth else {},
        total_bytes_per_second=bandwidth.ceiling_bytes_per_second if bandwidth else None,
        throttle_celsius=throttle.celsius if throttle else None,
        disturbed=bandwidth.is_disturbed if bandwidth else False,
    )


def _ceilings(topology: Topology, bandwidth: Bandwidth) -> dict[str, float]:
    local = [cell for cell in bandwidth.matrix if cell.cpu_node == cell.memory_node]
    by_node = {cell.memory_node: cell.bytes_per_second for cell in local if cell.bytes_per_second}
    if len(topology.nodes) == 1:
        by_node = {topology.nodes[0].id: bandwidth.ceiling_bytes_per_second}
    ceilings: dict[str, float] = {}
    for node, bytes_per_second in by_node.items():
        for place in (f"node {node}", f"socket {topology.socket_of(node)}"):
            ceilings[place] = ceilings.get(place, 0) + bytes_per_second
    return ceilings


def headline(sample: MachineSample, limits: Limits) -> str:
    sentences = []
    if tokens := sample.tokens:
        rates = (("Decode", tokens.decode_tps), ("Prompt", tokens.prompt_tps))
        sentences += [f"{name} {rate:.1f} tokens/s." for name, rate in rates if rate]
    if memory := _memory(sample, limits):
        sentences.append(memory)
    bottleneck = bottleneck_of(sample, limits)
    sentences.append(_BOTTLENECKS[bottleneck.kind].format(name=bottleneck.name))
    return " ".join(sentences)


def _memory(sample: MachineSample, limits: Limits) -> str | None:
    ceiling = limits.total_bytes_per_second
    if not sample.bandwidth:
        if not ceiling:
            return None
        if limits.disturbed:
            return f"Memory ceiling at least {ceiling / 1e9:.1f} GB/s (measured on a busy machine)."
        return f"Memory ceiling {ceiling / 1e9:.1f} GB/s (measured)."
    total = sample.total_bytes_per_second
    if not ceiling:
        share = "ceiling not measured"
    elif limits.disturbed:
        share = f"against {ceiling / 1e9:.1f} GB/s measured on a busy machine"
    else:
        share = f"{total / ceiling:.0%} of the ceiling"
    return f"Memory {total / 1e9:.1f} GB/s ({sample.bandwidth[0].source.partition(':')[0]}), {share}."


def describe_process(process: ProcessReading) -> str:
    """Placement as the process asked for it, beside where its pages lie."""
    disk = process.disk_bytes_per_second
    disk_reads = "unavailable" if disk is None else f"{disk / 1e6:.0f} MB/s"
    use = f"{process.name} ({process.pid}): {process.busy_cpus:.1f} CPUs busy, disk reads {disk_reads}."
    kinds = (("own memory", process.own_bytes), ("model file", process.model_bytes))
    observed = "; ".join(f"{kind} {describe_by_node(by_node)}" for kind, by_node in kinds if by_node)
    if not observed:
        return use
    return f"{use} Policy requested: {', '.join(process.policies)}. Observed: {observed}."


def describe_by_node(bytes_by_node: dict[int, int]) -> str:
    return ", ".join(f"{format_bytes(size_bytes)} on node {node}" for node, size_bytes in bytes_by_node.items())


def describe_gpu(gpu: GpuReading) -> str:
    facts = [gpu.name.removeprefix("NVIDIA ")]
    if gpu.memory_total_bytes and gpu.memory_used_bytes is not None:
        facts.append(f"{format_bytes(gpu.memory_used_bytes)} of {format_bytes(gpu.memory_total_bytes)}")
    if gpu.watts:
        facts.append(f"{gpu.watts:.0f} W")
    if gpu.celsius:
        facts.append(f"{gpu.celsius:.0f} °C")
    if gpu.link_width:
        facts.append(f"PCIe {gpu.link_generation} x{gpu.link_width}")
    if gpu.throttle_reasons:
        facts.append(f"held back by {', '.join(gpu.throttle_reasons)}")
    return f"GPU {gpu.index}: {', '.join(facts)}."
