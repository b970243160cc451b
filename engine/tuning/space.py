"""The settings worth trying on a machine, one question at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from rigtune.engine.idlist import format_ids
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.cores import choose_cpus, grouped
from rigtune.engine.machine.topology import Topology
from rigtune.engine.runtime.figures import Workload
from rigtune.engine.settings import CORE_SETS, Settings

_CORE_SHARES = (1, 3 / 4, 1 / 2, 7 / 8, 5 / 8, 1 / 4)  # likeliest first, since a budget may cut the list short
_BATCHES = (512, 256, 1024, 128, 2048, 64)
_MAX_NODES_TRIED_ALONE = 4  # beyond that they are alike, and one per socket stands for the rest


@dataclass(frozen=True)
class Space:
    topology: Topology
    workload: Workload

    def stages(self) -> dict[str, Callable[[Settings], list[Settings]]]:
        """Each stage varies the best settings so far. Those that matter most come first."""
        return {
            "placement": self.placements,
            "threads": self.thread_counts,
            "cores": self.core_sets,
            "batch": self.batches,
            "huge pages": lambda settings: [replace(settings, huge_pages=not settings.huge_pages)],
        }

    def resolved(self, settings: Settings) -> Settings:
        return arrange(self.topology, settings).settings

    def placements(self, settings: Settings) -> list[Settings]:
        arrangement = arrange(self.topology, replace(settings, threads=None, batch_threads=None))
        if not arrangement.binds:
            return []
        cores = [cpu.core for cpu in choose_cpus(self.topology, settings.cores, settings.nodes).order]
        by_socket = grouped((core for core in cores if core.node is not None), lambda core: core.package)
        sockets = [sorted({core.node for core in socket if core.node is not None}) for socket in by_socket]
        nodes = sorted({node for socket in sockets for node in socket})

        def alone(node_set: list[int]) -> Settings:
            bound = replace(
                settings, placement="row-split", nodes=format_ids(node_set), threads=None, batch_threads=None
            )
            return self.resolved(bound)

        several_homes = len(arrangement.node_cpus) > 1
        candidates = [replace(settings, placement="row-split")] if several_homes else []
        candidates += [alone(socket) for socket in sockets if len(sockets) > 1]
        if several_homes:
            scopes = ["socket", "node"] if 1 < len(sockets) < len(nodes) else ["node"]
            candidates += [replace(settings, placement="mirror", mirror_scope=scope) for scope in scopes]
            candidates += [replace(settings, placement=placement) for placement in ("interleave", "first-touch")]
        singles = nodes if len(nodes) <= _MAX_NODES_TRIED_ALONE else [socket[0] for socket in sockets]
        return candidates + [alone([node]) for node in singles]

    def thread_counts(self, settings: Settings) -> list[Settings]:
        choice = choose_cpus(self.topology, settings.cores, settings.nodes)
        physical, logical = sum(cpu.sibling == 0 for cpu in choice.order), len(choice.order)
        most = min(logical, max(1, int(self.topology.cpu_quota or logical)))
        nodes = len({cpu.core.node for cpu in choice.order})
        step = nodes if min(physical, most) >= 2 * nodes else 1  # the same number on every node
        wanted = [share * min(physical, most) for share in _CORE_SHARES]
        wanted[1:1] = [most]
        wanted.append((physical + most) / 2 if most > physical else most)
        counts = [int(count) if count in (physical, most) else max(step, int(count / step) * step) for count in wanted]
        return [self.with_threads(settings, count, count) for count in dict.fromkeys(counts)]

    def with_threads(self, settings: Settings, threads: int | None, batch_threads: int | None) -> Settings:
        cores = settings.cores
        if cores in ("physical", "smt"):
            physical = sum(cpu.sibling == 0 for cpu in choose_cpus(self.topology, cores, settings.nodes).order)
            has_siblings = physical < len(choose_cpus(self.topology, "smt", settings.nodes).order)
            if has_siblings:
                cores = "smt" if max(threads or 0, batch_threads or 0) > physical else "physical"
        return replace(settings, threads=threads, batch_threads=batch_threads, cores=cores)

    def core_sets(self, settings: Settings) -> list[Settings]:
        """The thread counts have covered SMT. What remains is whether efficiency cores help."""
        if settings.cores not in CORE_SETS:
            return []
        if len({cpu.core.efficiency for cpu in choose_cpus(self.topology, "smt", settings.nodes).order}) < 2:
            return []
        unset = replace(settings, threads=None, batch_threads=None)
        return [self.resolved(replace(unset, cores=cores)) for cores in ("performance", "physical")]

    def batches(self, settings: Settings) -> list[Settings]:
        # A batch longer than the test prompt would measure the same as one that just holds it.
        return [replace(settings, batch=batch) for batch in _BATCHES if batch <= self.workload.prompt_tokens]
