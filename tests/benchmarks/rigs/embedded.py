"""A machine that runs the embedded engine, searched through the engine's real space."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec

from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.embedded.space import EmbeddedSpace
from rigtune.engine.tuning.search.space import Stage
from rigtune.engine.tuning.stages import TrialStage
from support.machines import made_up_machine
from support.simulation import Conditions, Remembered


def saturating(share, sharpness):
    """Rises as the share does, and levels off at 1."""
    return (1 + share**-sharpness) ** (-1 / sharpness)


@dataclass(frozen=True)
class Policy:
    """What a placement does to each phase, and how it changes what other settings do."""

    decode: float = 1.0
    prompt: float = 1.0
    huge_pages: float = 1.0  # their gain in decoding
    saturation: float = 0.7  # the share of the cores that fills the memory channels
    contention: float = 0.2  # what decoding loses for each further share of the cores
    fits: bool = True


@dataclass(frozen=True)
class EmbeddedRig:
    name: str
    cores: int
    policies: dict[str, Policy]  # by placement, or "alone" for a part of the machine
    sockets: int = 2
    nodes_per_socket: int = 1
    efficiency_cores: int = 0
    cpu_quota: float | None = None
    smt_gain: float = 0.0  # in prompts, with every sibling
    batch_per_thread: float = 2.0  # the tokens that each prompt thread needs to be half busy
    cached_batch: int = 1024  # beyond which a batch falls out of the CPU's cache
    largest_batch: int = 4096  # that fits in memory
    expert_caches: dict[str, tuple[float, float] | None] = field(default_factory=dict)  # prompt and decode gain
    prompt_tps: float = 300.0
    decode_tps: float = 20.0
    conditions: Conditions = field(default_factory=Conditions)
    workload: Workload = field(default_factory=lambda: Workload(2048))
    goal: str = "request"

    @cached_property
    def space(self):
        node_count = self.sockets * self.nodes_per_socket
        topology = made_up_machine(
            self.sockets, self.nodes_per_socket, cores_per_l3=self.cores // node_count, cpu_quota=self.cpu_quota
        )
        for index in range(self.cores - self.efficiency_cores, self.cores):
            topology.cores[index] = msgspec.structs.replace(topology.cores[index], efficiency=True)
        start = arrange(topology, Settings()).settings
        sizes = ("off", *self.expert_caches) if self.expert_caches else ()
        space = EmbeddedSpace(start, topology, self.workload)
        stages = space.stages()
        caches = Stage(TrialStage.EXPERT_CACHE, lambda own: [replace(own, expert_cache=size) for size in sizes])
        return Remembered(space, [*stages[:2], caches, *stages[2:]])

    def speeds(self, settings, stage=""):
        share = len(parse_ids(settings.nodes)) / (self.sockets * self.nodes_per_socket) if settings.nodes else 1
        name = "alone" if settings.nodes else settings.placement
        policy = self.policies.get(f"{name} {settings.mirror_scope}") or self.policies.get(name, Policy())
        cache_gains = self.expert_caches.get(settings.expert_cache, (1, 1))
        if not policy.fits or settings.batch > self.largest_batch or not cache_gains:
            return "out of memory"
        cores = self.cores * share
        size = (share * self.sockets) ** 0.8 if settings.nodes else 1  # a node is less than its socket

        used = settings.threads / cores
        decode = saturating(used / policy.saturation, 6) / (1 + policy.contention * max(0, used - policy.saturation))
        if self.efficiency_cores and settings.threads > self.cores - self.efficiency_cores:
            decode *= 0.75  # every barrier waits for the slow ones
        decode *= policy.decode * size * cache_gains[1]

        threads = settings.batch_threads
        slow_threads = max(0, min(threads, cores) - (self.cores - self.efficiency_cores))
        siblings = max(0, threads - cores) / cores
        prompt = (min(threads, cores) - 0.6 * slow_threads) / self.cores * (1 + self.smt_gain * siblings)
        prompt *= settings.batch / (settings.batch + self.batch_per_thread * threads)
        prompt *= min(1, self.cached_batch / settings.batch) ** 0.15
        prompt *= policy.prompt * cache_gains[0]
        if settings.huge_pages:
            decode *= policy.huge_pages
            prompt *= policy.huge_pages**0.3
        return self.prompt_tps * prompt, self.decode_tps * decode

    def without_threads(self, settings):
        return replace(settings, threads=1, batch_threads=1, cores=settings.cores.replace("physical", "smt"))

    def most_threads(self, settings):
        if settings.cores == "performance":
            return self.cores - self.efficiency_cores
        share = len(parse_ids(settings.nodes)) / (self.sockets * self.nodes_per_socket) if settings.nodes else 1
        return int(self.cpu_quota or 2 * self.cores * share)
