"""The embedded engine's settings that are worth trying on a machine."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import CORE_SETS, Settings
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.cores import CpuChoice, choose_cpus, grouped
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.search.space import BOTH_PHASES, Stage, ThreadCounts, thread_stages
from rigtune.engine.tuning.stages import TrialStage

_BATCHES = (512, 256, 1024, 128, 2048, 64)
_PREFETCH_BYTES = (1024, 3072, 8192)
_MAX_NODES_TRIED_ALONE = 4  # beyond that they are alike, and one per socket stands for the rest


@dataclass(frozen=True)
class EmbeddedSpace:
    start: Settings
    topology: Topology
    workload: Workload
    fits: Callable[[Settings], bool] = lambda settings: True
    gpu_stages: tuple[Stage[Settings], ...] = ()
    speculations: tuple[str, ...] = ()
    _choices: dict[tuple[str, str | None], CpuChoice] = field(default_factory=dict, init=False, repr=False)

    def stages(self) -> list[Stage[Settings]]:
        return [
            Stage(TrialStage.START, lambda settings: [self._with_usual_threads(settings)], BOTH_PHASES),
            *self.gpu_stages[:1],  # whether to use them at all, which also decides what the host must place
            Stage(TrialStage.PLACEMENT, lambda settings: list(filter(self.fits, self.placements(settings)))),
            *self.gpu_stages[1:],
            *thread_stages(self.thread_counts, self.with_threads),
            Stage(TrialStage.CORES, self.core_sets),
            Stage(TrialStage.BATCH, self.batches, (Phase.PROMPT,)),
            Stage(TrialStage.HUGE_PAGES, lambda settings: [replace(settings, huge_pages=not settings.huge_pages)]),
            Stage(TrialStage.READING, self.ways_of_reading, (Phase.DECODE,)),
            # Last, since its trials read real text, which is slower and less even.
            Stage(TrialStage.SPECULATION, self._other_speculations),
        ]

    def _other_speculations(self, settings: Settings) -> list[Settings]:
        return [replace(settings, speculate=way) for way in self.speculations if way != settings.speculation]

    def phase_key(self, settings: Settings, phase: Phase) -> Hashable:
        # Every core is taken before any sibling, so a count runs alike under either name.
        cores = "physical" if settings.cores == "smt" else settings.cores
        if phase == Phase.DECODE:
            return replace(settings, cores=cores, batch_threads=None, batch=1, stream_from="auto")
        return replace(settings, cores=cores, threads=None, streams=None, prefetch=None)

    def full_context_tokens(self, settings: Settings) -> int:
        return 0  # the whole KV cache is counted before loading

    def resolved(self, settings: Settings) -> Settings:
        return arrange(self.topology, settings).settings

    def placements(self, settings: Settings) -> list[Settings]:
        arrangement = arrange(self.topology, replace(settings, threads=None, batch_threads=None))
        if not arrangement.binds:
            return []
        cores = [cpu.core for cpu in self._choose_cpus(settings.cores, settings.nodes).order]
        by_socket = grouped((core for core in cores if core.node is not None), lambda core: core.package)
        sockets = [sorted({core.node for core in socket if core.node is not None}) for socket in by_socket]
        nodes = sorted({node for socket in sockets for node in socket})

        settings = replace(settings, mirror_scope=self.start.mirror_scope)  # it means nothing to the others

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

    def with_threads(self, settings: Settings, threads: int | None, batch_threads: int | None) -> Settings:
        cores = settings.cores
        if cores in ("physical", "smt"):
            physical = sum(cpu.sibling == 0 for cpu in self._choose_cpus(cores, settings.nodes).order)
            has_siblings = physical < len(self._choose_cpus("smt", settings.nodes).order)
            if has_siblings:
                cores = "smt" if max(threads or 0, batch_threads or 0) > physical else "physical"
        return replace(settings, threads=threads, batch_threads=batch_threads, cores=cores)

    def core_sets(self, settings: Settings) -> list[Settings]:
        """The thread counts have covered SMT. What remains is whether efficiency cores help."""
        if settings.cores not in CORE_SETS:
            return []
        if len({cpu.core.efficiency for cpu in self._choose_cpus("smt", settings.nodes).order}) < 2:
            return []
        unset = replace(settings, threads=None, batch_threads=None)
        fast, every = (self.resolved(replace(unset, cores=cores)) for cores in ("performance", "physical"))
        # The fast cores are taken first, so decoding can keep to them while prompts use all.
        return [fast, every, replace(every, threads=fast.threads)]

    def ways_of_reading(self, settings: Settings) -> list[Settings]:
        """Each is compiled anew, so they are few."""
        other_streams = replace(settings, streams=None if settings.streams == 2 else 2)
        return [other_streams, *(replace(settings, prefetch=distance) for distance in _PREFETCH_BYTES)]

    def batches(self, settings: Settings) -> list[Settings]:
        # A batch longer than the test prompt would measure the same as one that just holds it.
        candidates = [replace(settings, batch=batch) for batch in _BATCHES if batch <= self.workload.prompt_tokens]
        return list(filter(self.fits, candidates)) if settings.asks_for_a_gpu else candidates

    def _with_usual_threads(self, settings: Settings) -> Settings:
        threads = self.thread_counts(settings).physical
        return self.with_threads(settings, threads, threads)

    def _choose_cpus(self, cores: str, nodes: str | None) -> CpuChoice:
        """Remembered, since every candidate of every stage asks, and the order of many CPUs is slow to work out."""
        if (cores, nodes) not in self._choices:
            self._choices[cores, nodes] = choose_cpus(self.topology, cores, nodes)
        return self._choices[cores, nodes]

    def thread_counts(self, settings: Settings) -> ThreadCounts:
        return ThreadCounts.of(self._choose_cpus(settings.cores, settings.nodes), self.topology.cpu_quota)
