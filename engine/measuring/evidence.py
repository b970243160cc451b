"""Asks the kernel where threads and pages really are. A setting is not evidence."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.units import counted
from rigtune.engine.machine.memory import pages
from rigtune.engine.measuring.placement import Observation, PlacementEvidence
from rigtune.engine.runtime.batch import Pass
from rigtune.engine.runtime.memory.regions import Region
from rigtune.engine.runtime.runner import Runner

ByNode = dict[int, float]
_LOCATORS: dict[str, Callable[[int, int], ByNode]] = {
    "move_pages": pages.sampled_bytes_by_node,
    "numa_maps": pages.mapped_bytes_by_node,
}


def gather_evidence(runner: Runner, comparison: Observation | None = None) -> PlacementEvidence:
    no_comparison = "Run rigtune tune, and use its profile." if runner.arrangement.binds else "There is no choice here."
    return PlacementEvidence(
        requested=runner.settings.placement,
        topology=_topology(runner),
        policy=_policy(runner),
        pages=_pages(runner),
        traffic=_traffic(runner),
        comparison=comparison or Observation("unavailable", f"No placements were compared. {no_comparison}"),
    )


def locate(regions: Iterable[Region]) -> tuple[str, list[ByNode]]:
    """Return the method that worked and each region's bytes by node, or raise OSError."""
    regions = list(regions)
    refusals = []
    for method, locator in _LOCATORS.items():
        try:
            return method, [locator(region.address, region.size_bytes) for region in regions]
        except OSError as error:
            refusals.append(f"{method}: {error.strerror}")
    raise OSError(f"The kernel does not say where pages lie ({'; '.join(refusals)}).")


def bytes_read(runner: Runner, located: list[ByNode]) -> dict[int | None, ByNode]:
    """Estimate the weight bytes that each node's threads have read from each node."""
    totals: dict[int | None, ByNode] = defaultdict(lambda: defaultdict(float))
    for pool in runner.pools.values():
        of_weights = [step.reads_weights for step in pool.steps]
        for thread, counters in zip(pool.threads, pool.counters, strict=True):
            read_bytes = int(counters["read_bytes"][of_weights].sum())
            home = located[thread.home]
            for node, held_bytes in home.items():
                totals[thread.node][node] += read_bytes * held_bytes / sum(home.values())
    return totals


def _topology(runner: Runner) -> Observation:
    threads = Counter(thread.node for thread in runner.arrangement.decode)
    memory_nodes = runner.topology.allowed_memory_nodes
    summary = f"{counted(len(memory_nodes), 'memory node')}; decode threads: " + ", ".join(
        f"{count} on node {'unknown' if node is None else node}" for node, count in threads.items()
    )
    by_node = [{"node": node, "threads": count} for node, count in threads.items()]
    choice = "" if runner.arrangement.binds else "; placement offers no choice"
    return Observation("observed", summary + choice, {"memory_nodes": memory_nodes, "decode_threads": by_node})


def _policy(runner: Runner) -> Observation:
    affinities = {phase: pool.affinities() for phase, pool in runner.pools.items()}
    details: dict[str, object] = {f"{phase}_affinity": list(map(format_ids, affinities[phase])) for phase in affinities}
    all_pinned = all(len(cpus) == 1 for by_thread in affinities.values() for cpus in by_thread)
    held = "pinned to" if all_pinned else "free to move on"
    threads = f"decode threads {held} CPUs {format_ids(set().union(*affinities[Pass.DECODE]))}"
    try:
        policies = [str(pages.read_policy(region.address)) for region in runner.weights.regions]
    except OSError as error:
        return Observation("unavailable", f"The policy cannot be read back ({error.strerror}); {threads}", details)
    return Observation("observed", f"weights: {', '.join(policies)}; {threads}", details | {"weights": policies})


def _pages(runner: Runner) -> Observation:
    threads = [thread for pool in runner.pools.values() for thread in pool.threads]
    # Each region, with the node of every thread that reads it.
    kinds = {
        "weights": [
            (region, [thread.node for thread in threads if thread.home == home])
            for home, region in enumerate(runner.weights.regions)
        ],
        "kv_cache": [
            (region, [thread.node for thread in threads if thread.memory_node == node])
            for node, region in runner.kv_cache.used_regions
        ],
        "scratch": [
            (region, [thread.node for thread in pool.threads if thread.memory_node == node])
            for pool in runner.pools.values()
            for node, region in pool.scratch.items()
        ],
    }
    details: dict[str, object] = {}
    phrases = []
    for kind, regions in kinds.items():
        try:
            details["method"], located = locate(region for region, _ in regions)
        except OSError as error:
            return Observation("unavailable", str(error))
        by_node: ByNode = defaultdict(float)
        local_bytes = 0.0
        for held, (_, readers) in zip(located, regions, strict=True):
            for node, held_bytes in held.items():
                by_node[node] += held_bytes
                local_bytes += held_bytes * readers.count(node) / max(1, len(readers))
        share = local_bytes / sum(by_node.values()) if by_node else None
        details[kind] = {"bytes_by_node": {n: round(by_node[n]) for n in sorted(by_node)}, "local_share": share}
        where = "no sampled page in use" if share is None else f"{share:.1%} local (on node {format_ids(by_node)})"
        phrases.append(f"{kind.replace('kv_', 'KV ')} {where}")
    return Observation("observed", f"{', '.join(phrases)}, by {details['method']}", details)


def _traffic(runner: Runner) -> Observation:
    try:
        totals = bytes_read(runner, locate(runner.weights.regions)[1])
    except OSError as error:
        return Observation("unavailable", str(error))
    read = {node: sum(sources.values()) for node, sources in totals.items() if node is not None}
    local = {node: totals[node][node] / read_bytes for node, read_bytes in read.items() if read_bytes}
    if not local:
        return Observation("unavailable", "No weights have been read yet.")
    summary = ", ".join(f"node {node} read {share:.1%} locally" for node, share in local.items())
    nodes = [{"node": node, "read_bytes": round(read[node]), "local_share": share} for node, share in local.items()]
    return Observation("estimated", f"{summary}, from each thread's byte count and the sampled pages", {"nodes": nodes})
