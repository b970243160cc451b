"""What a sample means, in sentences, given what is remembered of the machine."""

from rigtune.engine.base.events import Event
from rigtune.engine.base.units import format_bytes
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.readings import Bandwidth, Drop, GpuReading, MachineSample, ProcessReading

_SATURATED_SHARE = 0.7  # of a ceiling
_SLACK_SHARE = 0.35
_IDLE_CPUS = 0.5
_PAGING_BYTES_PER_SECOND = 50e6
_BUSY_GPU = 0.85


class Limits(Event, tag="limits", frozen=True):
    """What samples are compared with. It comes before them, and again when it changes."""

    node_sockets: dict[int, int | None] = {}
    ceilings: dict[str, float] = {}  # bytes per second, by place
    total_bytes_per_second: float | None = None
    throttle_celsius: float | None = None
    disturbed: bool = False  # the ceilings were measured on a busy machine, so the true ones may be higher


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
    sentences.append(_bottleneck(sample, limits))
    return " ".join(sentences)


def _memory(sample: MachineSample, limits: Limits) -> str | None:
    ceiling = limits.total_bytes_per_second
    if not sample.bandwidth:
        if not ceiling:
            return None
        if limits.disturbed:
            return f"Memory ceiling at least {ceiling / 1e9:.1f} GB/s (measured on a busy machine)."
        return f"Memory ceiling {ceiling / 1e9:.1f} GB/s (measured)."
    total = sum(part.bytes_per_second for part in sample.bandwidth)
    if not ceiling:
        share = "ceiling not measured"
    elif limits.disturbed:
        share = f"against {ceiling / 1e9:.1f} GB/s measured on a busy machine"
    else:
        share = f"{total / ceiling:.0%} of the ceiling"
    return f"Memory {total / 1e9:.1f} GB/s ({sample.bandwidth[0].source.partition(':')[0]}), {share}."


def _bottleneck(sample: MachineSample, limits: Limits) -> str:
    busy_cpus = sum(core.busy_cpus for core in sample.cores) if sample.workload_cpus is None else sample.workload_cpus
    hottest = sample.hottest_dimm()
    busy_gpus = [gpu for gpu in sample.gpus if (gpu.load or 0) > _BUSY_GPU]
    if sample.process and (sample.process.disk_bytes_per_second or 0) > _PAGING_BYTES_PER_SECOND:
        limit = "the disk, which the process is reading"
    elif busy_gpus:
        limit = f"GPU {busy_gpus[0].index}"
    elif busy_cpus < _IDLE_CPUS:
        return "Idle."
    elif hottest and limits.throttle_celsius and (hottest.celsius or 0) >= limits.throttle_celsius:
        limit = f"heat: {hottest.label} is at this machine's throttle point"
    elif not sample.bandwidth:
        return "The bottleneck is unknown without a live reading of memory traffic."
    elif not limits.total_bytes_per_second:
        return "The bottleneck is unknown until the ceiling is measured."
    elif not _is_saturated(sample, limits):  # which a ceiling that is too low does not put in doubt
        limit = "the cores or the socket link, since memory has room"
    elif limits.disturbed:
        return "The bottleneck may be memory: measure the ceiling on an idle machine to tell."
    else:
        limit = _saturated_memory(sample, limits)
    return f"Likely bottleneck: {limit}."


def _shares(sample: MachineSample, limits: Limits) -> dict[str, float]:
    """Each node's or socket's traffic, as a share of its ceiling. Empty where only the total was measured."""
    if not sample.bandwidth:
        return {}
    traffic = {part.place: part.bytes_per_second for part in sample.bandwidth}
    numbers = limits.node_sockets.keys() if sample.bandwidth[0].scope == "node" else limits.node_sockets.values()
    places = [f"{sample.bandwidth[0].scope} {number}" for number in numbers]
    return {place: traffic.get(place, 0) / limits.ceilings[place] for place in places if place in limits.ceilings}


def _is_saturated(sample: MachineSample, limits: Limits) -> bool:
    total = sum(part.bytes_per_second for part in sample.bandwidth)
    if limits.total_bytes_per_second and total > _SATURATED_SHARE * limits.total_bytes_per_second:
        return True
    return any(share > _SATURATED_SHARE for share in _shares(sample, limits).values())


def _saturated_memory(sample: MachineSample, limits: Limits) -> str:
    shares = _shares(sample, limits)
    if any(share < _SLACK_SHARE for share in shares.values()):
        busiest = max(shares, key=lambda place: shares[place])
        return f"the memory of {busiest}, while other memory is little used"
    return "memory bandwidth"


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
