"""A loaded model, ready to evaluate batches."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rigtune.engine.architectures import build_plan
from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.events import Notice, Report, ignore
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings
from rigtune.engine.expert_cache.cache import ExpertCache, imagined_banks
from rigtune.engine.kernels.library import Kernel, prepare
from rigtune.engine.machine.arrangement import Arrangement, arrange
from rigtune.engine.machine.memory.free_memory import FreeMemory, read_free_memory
from rigtune.engine.machine.topology import Topology, read_topology
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.kv_layout import KV_FORMATS
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.transfers import CPU
from rigtune.engine.runtime.batch import Batch, Pass, Segment
from rigtune.engine.runtime.cpu.binding.binder import LoadedModel
from rigtune.engine.runtime.cpu.binding.buffers import padded
from rigtune.engine.runtime.cpu.program import step_kernels
from rigtune.engine.runtime.cpu.reading import Reading
from rigtune.engine.runtime.cpu.thread_pool import POST_JOB, SERVE_JOBS, ThreadPool
from rigtune.engine.runtime.drafts import find_draft
from rigtune.engine.runtime.gpu.group import GpuGroup, neighbourhood_of
from rigtune.engine.runtime.gpu.open_cards import OpenCards, cards_for
from rigtune.engine.runtime.memory.footprint import check_length, left_after
from rigtune.engine.runtime.memory.host_store import HostStore
from rigtune.engine.runtime.memory.regions import Allocator
from rigtune.engine.runtime.memory.rope_tables import rope_tables
from rigtune.engine.runtime.memory.sequences import Sequence, SequencePool
from rigtune.engine.runtime.memory.weights import Weights, loading_kernels
from rigtune.engine.runtime.memory_plan import check_memory, plan_memory
from rigtune.engine.runtime.probes.catalogue import probes_for
from rigtune.engine.runtime.probes.trust import Trust

Logits = NDArray[np.float32]  # [outputs][vocabulary]


def kernels_for(plan: Plan, settings: Settings) -> list[Kernel]:
    steps = step_kernels(plan, Reading.of(settings), KV_FORMATS[settings.kv_type])
    return [*loading_kernels(plan), *steps, POST_JOB, SERVE_JOBS]


class Runner:
    """One thread at a time may use it."""

    def __init__(
        self,
        model: ModelFile,
        settings: Settings,
        report: Report = ignore,
        topology: Topology | None = None,
        plan: Plan | None = None,
        free: FreeMemory | None = None,
    ) -> None:
        """The runner of a draft or a probe is given its plan, and a draft's also the memory that is left."""
        self.model = model
        self.plan = self._plain_plan = plan or build_plan(model)
        self.topology = topology or read_topology()
        self.timed = False  # whether workers time each step
        self.evaluated_tokens = dict.fromkeys(Phase, 0)
        self.pools: dict[Pass, ThreadPool] = {}
        self._report = report
        self._probes_cards = plan is None

        self._free = free or read_free_memory()  # before the weights take theirs
        self._open_cards = OpenCards()
        self._running = ExitStack()  # the workers, and all that the GPUs hold
        self._stop = weakref.finalize(self, _close_both, self._running, self._open_cards)
        self._stop.atexit = False  # at exit a worker may be waiting for a caller that was interrupted
        try:
            self._configure(arrange(self.topology, settings))
            self._load_weights()
            self._start()
        except BaseException:
            self._stop()
            raise

    def rearrange(self, settings: Settings) -> None:
        """Change the settings that leave the host's weights on their nodes. Every sequence is lost."""
        arrangement = arrange(self.topology, settings)
        assert arrangement.weight_layout == self.weights.layout
        self._running.close()
        self._configure(arrangement)
        if not self.weights.serve(self.layout.cpu_part):  # layers have moved to or from a GPU
            self._open_cards.unpin()
            del self.weights, self.gpus
            self._load_weights()
        self._start()

    def run(self, batch: Batch) -> Logits:
        """Append each segment to its sequence. Returns the logits that are wanted, in the order of the segments."""
        logits = self._empty_logits(batch.output_count)
        self._run(batch, logits)
        return logits[:, : self.plan.logits.columns]

    def evaluate(self, sequence: Sequence, tokens: ArrayLike, outputs: int = 1) -> Logits:
        """Append any number of tokens, in batches, and return the logits of the last `outputs` of them.

        A batch of one token is decoded.
        """
        ids = np.asarray(tokens)
        if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
            raise self._bad_tokens()
        check_length(len(sequence.tokens) + len(ids), self.context)
        logits = self._empty_logits(outputs)
        first_output = len(ids) - outputs
        for start in range(0, len(ids), self.settings.batch):
            piece = ids[start : start + self.settings.batch].tolist()
            wanted = logits[max(0, start - first_output) : max(0, start + len(piece) - first_output)]
            phase = Phase.DECODE if len(piece) == 1 else Phase.PROMPT
            self._run(Batch(phase, [Segment(sequence, piece, len(wanted))]), wanted)
        return logits[:, : self.plan.logits.columns]

    @contextmanager
    def remembering_experts(self) -> Iterator[None]:
        """For real use, as against benchmarks: start the cache with the experts that were hot last time."""
        if self.expert_cache:
            self.expert_cache.load_hot_set()
        try:
            yield
        finally:
            if self.expert_cache:
                self.expert_cache.save_hot_set()

    def check_open(self) -> None:
        if not self._stop.alive:
            raise RigtuneError("This engine is closed. Open a new one.")

    def close(self) -> None:
        """Stop the workers and give the memory back."""
        if self._stop.alive:
            self._stop()
            del self.weights, self.kv_cache, self.sequences, self.expert_cache, self.gpus, self.draft

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _configure(self, arrangement: Arrangement) -> None:
        """All that needs no weights, so that a refusal comes before a long load."""
        self.arrangement = arrangement
        self.plan = self._plain_plan.giving_hidden() if arrangement.settings.speculate == "mtp" else self._plain_plan
        self._allocator = Allocator(arrangement, self._report)
        self._cards = cards_for(arrangement.settings, self._report)
        self.layout = layout = plan_memory(self.plan, arrangement, self._free, self._open_cards.rooms(self._cards))
        check_memory(layout, arrangement, self._free)
        self.settings = layout.settings
        self.pool_size = layout.pool
        self.context = layout.pool.context
        self.capacities = {kind.phase: capacity for kind, capacity in layout.capacities.items()}
        # A mixture has one even with the setting off: it then only counts the hits that there would be.
        self.expert_cache: ExpertCache | None = None
        if layout.mixtures and not layout.is_resident:
            banks = layout.banks or imagined_banks(layout.mixtures, self.settings)
            self.expert_cache = ExpertCache(self.model, layout.mixtures, banks, max(self.capacities.values()))
        kernels = kernels_for(layout.cpu_part, self.settings)
        prepare([*kernels, *loading_kernels(self.plan)], self._report)
        if self._probes_cards:
            self._probe_cards()
        self._open_draft()

    def _probe_cards(self) -> None:
        def open_probe(plan: Plan, settings: Settings) -> Runner:
            return Runner(self.model, settings, ignore, self.topology, plan)

        for gpu in self.layout.gpus:
            parts = self.layout.parts_on(gpu).values()
            Trust(self._cards[gpu], open_probe).require(probes_for(parts, self.settings.gpu_kv_type), self._report)

    def _open_draft(self) -> None:
        self.draft: Runner | None = None
        if draft := find_draft(self.model, self.plan, self.settings, self._report):
            free = left_after(self.layout.cpu_part, self.arrangement, self.pool_size, self._free)
            runner = Runner(draft.model, draft.settings, self._report, self.topology, draft.plan, free)
            self.draft = self._running.enter_context(runner)

    def _load_weights(self) -> None:
        self.weights = Weights(self.layout.cpu_part, self.arrangement, self._allocator, self._report)

    def _start(self) -> None:
        arrangement = self.arrangement
        layout = self.layout
        for notice in arrangement.notices:
            self._report(notice)
        if self.context > self.plan.trained_context:
            self._report(Notice(f"The model was trained on {self.plan.trained_context} tokens; past that it degrades."))
        self.gpus = self._running.enter_context(closing(self._load_gpus()))
        store = HostStore(layout.cpu_part.operations, self.pool_size, arrangement, self._allocator)
        self.kv_cache = store.kv_cache
        self.sequences = SequencePool(self.pool_size, [store, *self.gpus.stores])

        ropes = rope_tables(layout.cpu_part, self.context, self.weights.vectors)
        self._running.callback(_close_all, self.pools)
        for kind, capacity in layout.capacities.items():
            loaded = LoadedModel(
                plan=layout.parts[kind][CPU],
                context=self.context,
                sequence_count=self.settings.sequence_count,
                weights=self.weights,
                kv_cache=self.kv_cache,
                states=store.states,
                rope_tables=ropes,
                expert_cache=self.expert_cache,
                reading=Reading.of(self.settings),
                mailboxes=self.gpus.mailboxes[kind],
                gpu_wait_ns=self.gpus.waited_ns,
            )
            self.pools[kind] = ThreadPool(loaded, kind.phase, capacity, arrangement, self._allocator)

    def _load_gpus(self) -> GpuGroup:
        if self.layout.banks or self.layout.stream_from:
            self._open_cards.pin(self._cards[0], self.weights.regions, self._report)
        cards = {
            card: neighbourhood_of(card, self.topology, self.arrangement, self._allocator, self.weights)
            for card in self._cards
        }
        return GpuGroup(self.layout, cards, self.expert_cache, self._report)

    def _empty_logits(self, outputs: int) -> Logits:
        return np.empty((outputs, padded(self.plan.logits.columns)), np.float32)

    def _run(self, batch: Batch, logits: Logits) -> None:
        self._check(batch)
        for segment in batch.segments:
            self.sequences.prepare(segment.sequence, len(segment.sequence.tokens) + len(segment.tokens))
        kind = self.layout.pass_for(batch)
        if self.gpus.members:
            with self.gpus.running(kind, batch, logits):
                self.pools[kind].run(batch, logits, self.timed)
        else:
            self.pools[kind].run(batch, logits, self.timed)
        for segment in batch.segments:
            segment.sequence.tokens += segment.tokens
        self.evaluated_tokens[batch.phase] += batch.token_count
        if self.expert_cache:
            self.expert_cache.after_batch(decoded_tokens=batch.token_count if batch.phase is Phase.DECODE else 0)

    def _check(self, batch: Batch) -> None:
        """Kernels trust what they are given, so nothing wrong may reach them."""
        self.check_open()
        assert 0 < batch.token_count <= self.capacities[batch.phase]
        assert len({segment.sequence for segment in batch.segments}) == len(batch.segments)
        for segment in batch.segments:
            assert segment.sequence in self.sequences
            assert 0 <= segment.outputs <= len(segment.tokens)
            if min(segment.tokens) < 0 or max(segment.tokens) >= self.plan.logits.columns:
                raise self._bad_tokens()
            check_length(len(segment.sequence.tokens) + len(segment.tokens), self.context)

    def _bad_tokens(self) -> InputError:
        last = self.plan.logits.columns - 1
        return InputError(f"Tokens must be a list of whole numbers from 0 to {last}. Use tokenize().")


def _close_both(running: ExitStack, cards: OpenCards) -> None:
    with closing(cards):
        running.close()


def _close_all(pools: dict[Pass, ThreadPool]) -> None:
    while pools:
        pools.popitem()[1].close()
