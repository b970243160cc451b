"""What a sample means, in sentences, given what is remembered of the machine."""

import msgspec

from rigtune.engine.events import Event
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.readings import Bandwidth, Drop, GpuReading, MachineSample, ProcessReading
from rigtune.engine.units import format_bytes

_SATURATED, _SLACK = 0.7, 0.35  # shares of a ceiling
_PAGING_BYTES_PER_SECOND = 50e6
_BUSY_GPU = 0.85


class Limits(Event, tag="limits", frozen=True):
    """What samples are compared with. It comes before them, and again when it changes."""

    node_sockets: dict[int, int | None] = {}
    ceilings: dict[str, float] = {}  # bytes per second, by place
    total_bytes_per_second: float | None = None
    throttle_celsius: float | None = None


def limits_of(topology: Topology, bandwidth: Bandwidth | None, throttle: Drop | None) -> Limits:
    limits = Limits({node.id: topology.package_of(node.id) for node in topology.nodes})
    if bandwidth:
        for cell in bandwidth.matrix:
            if cell.bytes_per_second and cell.cpu_node == cell.memory_node:
                for place in (f"node {cell.memory_node}", f"socket {topology.package_of(cell.memory_node)}"):
                    limits.ceilings[place] = limits.ceilings.get(place, 0) + cell.bytes_per_second
        limits = msgspec.structs.replace(limits, total_bytes_per_second=bandwidth.total_bytes_per_second)
    return msgspec.structs.replace(limits, throttle_celsius=throttle.celsius if throttle else None)


def headline(sample: MachineSample, limits: Limits) -> str:
    parts = []
    if tokens := sample.tokens:
        rates = (("Decode", tokens.decode_tps), ("Prompt", tokens.prompt_tps))
        parts += [f"{name} {rate:.1f} tokens/s." for name, rate in rates if rate]
    if sample.bandwidth:
        total, ceiling = sum(part.bytes_per_second for part in sample.bandwidth), limits.total_bytes_per_second
        share = f"{total / ceiling:.0%} of the ceiling" if ceiling else "ceiling not measured"
        parts.append(f"Memory {total / 1e9:.1f} GB/s ({sample.bandwidth[0].source.partition(':')[0]}), {share}.")
    return " ".join([*parts, _bottleneck(sample, limits)])


def _bottleneck(sample: MachineSample, limits: Limits) -> str:
    known = [part for part in sample.bandwidth if part.place in limits.ceilings]
    shares = {part.place: part.bytes_per_second / limits.ceilings[part.place] for part in known}
    busy_cpus = sum(core.busy_cpus for core in sample.cores) if sample.workload_cpus is None else sample.workload_cpus
    hottest, process = sample.hottest_dimm(), sample.process
    if process and (process.disk_bytes_per_second or 0) > _PAGING_BYTES_PER_SECOND:
        limit = "the disk, which the process is reading"
    elif gpu := next((gpu for gpu in sample.gpus if (gpu.load or 0) > _BUSY_GPU), None):
        limit = f"GPU {gpu.index}"
    elif busy_cpus < 0.5:
        return "Idle."
    elif hottest and limits.throttle_celsius and (hottest.celsius or 0) >= limits.throttle_celsius:
        limit = f"heat: {hottest.label} is at this machine's throttle point"
    elif shares and max(shares.values()) > _SATURATED:
        idle_places = len(limits.ceilings) > 2 and (min(shares.values()) < _SLACK or _some_are_unused(shares, limits))
        busiest = max(shares, key=lambda place: shares[place])
        limit = f"the memory of {busiest}, while other memory is little used" if idle_places else "memory bandwidth"
    elif shares:
        limit = "the cores or the socket link, since memory has room"
    else:
        return "The bottleneck is unknown without bandwidth and its ceiling."
    return f"Likely bottleneck: {limit}."


def _some_are_unused(shares: dict[str, float], limits: Limits) -> bool:
    scope = next(iter(shares)).partition(" ")[0]
    return any(place.startswith(scope) and place not in shares for place in limits.ceilings)


def describe_process(process: ProcessReading) -> str:
    """Placement as the process asked for it, beside where its pages lie."""
    kinds = (("own memory", process.own_bytes), ("model file", process.model_bytes))
    observed = "; ".join(
        f"{kind} " + ", ".join(f"{format_bytes(size_bytes)} on node {node}" for node, size_bytes in by_node.items())
        for kind, by_node in kinds
        if by_node
    )
    disk = process.disk_bytes_per_second
    use = f"{process.busy_cpus:.1f} CPUs busy, disk reads " + (
        "unavailable" if disk is None else f"{disk / 1e6:.0f} MB/s"
    )
    placement = f" Policy requested: {', '.join(process.policies)}. Observed: {observed}." if observed else ""
    return f"{process.name} ({process.pid}): {use}.{placement}"


def describe_gpu(gpu: GpuReading) -> str:
    facts = [
        gpu.name.removeprefix("NVIDIA "),
        gpu.memory_total_bytes
        and f"{format_bytes(gpu.memory_used_bytes or 0)} of {format_bytes(gpu.memory_total_bytes)}",
        gpu.watts and f"{gpu.watts:.0f} W",
        gpu.celsius and f"{gpu.celsius:.0f} °C",
        gpu.link_width and f"PCIe {gpu.link_generation} x{gpu.link_width}",
        gpu.throttle_reasons and f"held back by {', '.join(gpu.throttle_reasons)}",
    ]
    return f"GPU {gpu.index}: {', '.join(str(fact) for fact in facts if fact)}."
