"""Which part of the machine holds the work back, judged from one sample."""

from typing import Literal, NamedTuple

from rigtune.engine.telemetry.readings import Limits, MachineSample

_SATURATED_SHARE = 0.7  # of a ceiling
_LOPSIDED_RATIO = 0.65  # of the least used memory's share of its ceiling, to the most used one's
_IDLE_CPUS = 0.5
_PAGING_BYTES_PER_SECOND = 50e6
_BUSY_GPU = 0.85
_WAITING_SHARE = 0.7  # of the time, in which the CPU waits for a GPU

Kind = Literal[
    "disk", "gpu", "idle", "heat", "no-traffic-reading", "no-ceiling", "cores", "maybe-memory", "one-memory", "memory"
]


class Bottleneck(NamedTuple):
    kind: Kind
    name: str = ""  # of the GPU, the DIMM, or the node or socket whose memory it is
    place: str = ""  # the node or socket that it belongs to, if that is known


def bottleneck_of(sample: MachineSample, limits: Limits) -> Bottleneck:
    busy_cpus = sum(core.busy_cpus for core in sample.cores) if sample.workload_cpus is None else sample.workload_cpus
    hottest = sample.hottest_dimm()
    if sample.process and (sample.process.disk_bytes_per_second or 0) > _PAGING_BYTES_PER_SECOND:
        return Bottleneck("disk")
    for gpu in sample.gpus:
        if (gpu.load or 0) > _BUSY_GPU:
            return Bottleneck("gpu", f"GPU {gpu.index}")
    if sample.gpu_work and (sample.gpu_work.gpu_wait_share or 0) > _WAITING_SHARE:
        return Bottleneck("gpu", "the GPU")
    if busy_cpus < _IDLE_CPUS and not (sample.tokens and (sample.tokens.decode_tps or sample.tokens.prompt_tps)):
        return Bottleneck("idle")
    if hottest and limits.throttle_celsius and (hottest.celsius or 0) >= limits.throttle_celsius:
        return Bottleneck("heat", hottest.label, "" if hottest.socket is None else f"socket {hottest.socket}")
    if not sample.bandwidth:
        return Bottleneck("no-traffic-reading")
    if not limits.total_bytes_per_second:
        return Bottleneck("no-ceiling")
    shares = ceiling_shares(sample, limits)
    total_share = sample.total_bytes_per_second / limits.total_bytes_per_second
    if max([total_share, *shares.values()]) <= _SATURATED_SHARE:  # which a ceiling that is too low puts in no doubt
        return Bottleneck("cores")
    if limits.disturbed:
        return Bottleneck("maybe-memory")
    if shares and min(shares.values()) < _LOPSIDED_RATIO * max(shares.values()):
        busiest = max(shares, key=lambda place: shares[place])
        return Bottleneck("one-memory", busiest, busiest)
    return Bottleneck("memory")


def ceiling_shares(sample: MachineSample, limits: Limits) -> dict[str, float]:
    """Each node's or socket's traffic, as a share of its ceiling. Empty where only the total was measured."""
    if not sample.bandwidth:
        return {}
    traffic = {part.place: part.bytes_per_second for part in sample.bandwidth}
    numbers = limits.node_sockets.keys() if sample.bandwidth[0].scope == "node" else limits.node_sockets.values()
    places = [f"{sample.bandwidth[0].scope} {number}" for number in numbers]
    return {place: traffic.get(place, 0) / limits.ceilings[place] for place in places if limits.ceilings.get(place)}
