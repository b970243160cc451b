"""All the GPUs of a runner, which work on each batch beside the CPU. There may be none."""

import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Report
from rigtune.engine.cuda.cards import Card
from rigtune.engine.cuda.driver import GpuError
from rigtune.engine.expert_cache.cache import ExpertCache
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.machine.topology import Topology
from rigtune.engine.runtime.batch import Batch, Pass
from rigtune.engine.runtime.gpu.experts import HostExperts
from rigtune.engine.runtime.gpu.gpu import Gpu, Neighbourhood
from rigtune.engine.runtime.gpu.layout import Layout
from rigtune.engine.runtime.gpu.store import places_of
from rigtune.engine.runtime.memory.blocks import Store
from rigtune.engine.runtime.memory.mailboxes import Mailboxes
from rigtune.engine.runtime.memory.regions import Allocator
from rigtune.engine.runtime.memory.weights import Weights


class CacheLostError(GpuError):
    """The GPUs held only copies of experts. The latest batch is spoilt, and later ones run on the CPU alone."""


def neighbourhood_of(
    card: Card, topology: Topology, arrangement: Arrangement, allocator: Allocator, weights: Weights
) -> Neighbourhood:
    attached = next((found.node for found in topology.gpus if found.bus_id == card.bus_id), None)
    node = topology.nearest_memory(attached, topology.allowed_memory_nodes)
    home = next((index for index, home in enumerate(arrangement.homes) if node in home.nodes), 0)
    # Sibling threads too, which are often all that the workers leave free.
    own_cpus = [cpu for core in topology.cores if core.node == attached for cpu in core.cpus]
    cpus = [cpu for cpu in own_cpus if cpu in topology.allowed_cpus] or list(topology.allowed_cpus)
    return Neighbourhood(partial(allocator.on_node, node=node), cpus, HostExperts(weights, home))


class GpuGroup:
    def __init__(
        self, layout: Layout, cards: dict[Card, Neighbourhood], cache: ExpertCache | None, report: Report
    ) -> None:
        """`cards` are those of the layout's rooms."""
        self.timed = False  # whether they time each step, which slows them
        self.waited_ns = np.zeros(1, np.int64)  # by the CPU's program, for any of them
        self.finishing_seconds = 0.0  # that the CPU has waited after the end of its program
        self._layout = layout
        self._cache = cache
        self._failure: RigtuneError | None = None
        with ExitStack() as resources:
            self.members = {
                index: Gpu(card, layout, index, near, resources, report)
                for index, (card, near) in enumerate(cards.items())
                if index in layout.gpus
            }
            self.mailboxes = {
                kind: Mailboxes(
                    parts.values(), layout.capacities[kind], lambda gpu, size: self.members[gpu].pinned(size)
                )
                for kind, parts in layout.parts.items()
            }
            for index, gpu in self.members.items():
                gpu.bind(self.mailboxes)
                if cache and gpu.loaded.cache_banks:
                    cache.holders[index] = gpu.loaded.cache_banks
            self._resources = resources.pop_all()

    @property
    def stores(self) -> list[Store]:
        return [gpu.loaded.store for gpu in self.members.values() if gpu.loaded.gpu in self._layer_holders]

    @property
    def cpu_waited_seconds(self) -> float:
        return int(self.waited_ns[0]) / 1e9 + self.finishing_seconds

    @property
    def step_seconds(self) -> dict[tuple[int, str], float]:
        """By a card's number and a step's name, over the batches that were timed."""
        seconds: dict[tuple[int, str], float] = defaultdict(float)
        for gpu in self.members.values():
            for program in gpu.programs.values():
                for name, spent in program.step_seconds.items():
                    seconds[gpu.device.card.index, name] += spent
        return seconds

    @contextmanager
    def running(self, kind: Pass, batch: Batch, logits: NDArray[np.float32]) -> Iterator[None]:
        """The CPU does its part within this. It ends once every GPU has done its own."""
        if self._failure and self._layer_holders:
            raise self._failure
        if self._failure:
            yield
            return
        mailboxes = self.mailboxes[kind]
        started: list[Future[None]] = []

        def release_on_failure(work: Future[None]) -> None:
            if work.exception():
                mailboxes.release_all()

        try:
            self._prepare(kind, batch)
            for gpu in self.members.values():
                started.append(gpu.start(kind, batch.token_count, logits, self.timed))
                started[-1].add_done_callback(release_on_failure)
            yield
            cpu_finished = time.perf_counter()
            for work in started:
                work.result()
            self.finishing_seconds += time.perf_counter() - cpu_finished
            self._check_uploads()
        except BaseException as error:
            mailboxes.release_all()  # or a GPU would wait for the CPU for ever
            for work in started:
                work.exception()
            if isinstance(error, RigtuneError):
                raise self._give_up(error) from error
            raise

    def close(self) -> None:
        for mailboxes in self.mailboxes.values():
            mailboxes.release_all()
        self._resources.close()

    @property
    def _layer_holders(self) -> set[int]:
        return set(self._layout.division.layer_gpus.values())

    def _prepare(self, kind: Pass, batch: Batch) -> None:
        places = places_of(batch)
        for gpu in self.members.values():
            tables = gpu.loaded.tables
            tables.places[: len(places)] = places
            if self._cache and gpu.loaded.cache_banks:
                slots = self._cache.policy.slots.ravel()
                tables.slots[: len(slots)] = slots
            gpu.programs[kind].prepare(batch.token_count, self.timed)
        self.mailboxes[kind].lower_flags()

    def _check_uploads(self) -> None:
        for gpu in self.members.values():
            if gpu.loaded.cache_banks and gpu.loaded.cache_banks.failure:
                raise gpu.loaded.cache_banks.failure

    def _give_up(self, error: RigtuneError) -> RigtuneError:
        if self._layer_holders or not self._cache:
            self._failure = GpuError(f"{error} It held part of the model, which must be loaded again.")
            return self._failure
        self._failure = CacheLostError(str(error))
        self._cache.abandon()
        for mailboxes in self.mailboxes.values():
            mailboxes.answer_with_zeros()
        return self._failure
