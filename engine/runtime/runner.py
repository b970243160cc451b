"""A loaded model, ready to evaluate tokens."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.architectures import build_plan
from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.events import Notice, Report, ignore
from rigtune.engine.base.settings import Settings
from rigtune.engine.expert_cache.banks import mixtures_of
from rigtune.engine.expert_cache.cache import ExpertCache
from rigtune.engine.kernels.library import prepare
from rigtune.engine.machine.arrangement import Arrangement, arrange
from rigtune.engine.machine.memory.free_memory import read_free_memory
from rigtune.engine.machine.topology import Topology, read_topology
from rigtune.engine.model.file import ModelFile
from rigtune.engine.runtime.cpu.binding.binder import Loaded
from rigtune.engine.runtime.cpu.binding.buffers import padded
from rigtune.engine.runtime.cpu.program import Program, step_kernels
from rigtune.engine.runtime.cpu.thread_pool import FOLLOW, LEAD, Team
from rigtune.engine.runtime.memory.footprint import check_fit, check_length, context_of, footprint
from rigtune.engine.runtime.memory.kv_cache import KvCache
from rigtune.engine.runtime.memory.regions import Allocator
from rigtune.engine.runtime.memory.states import States
from rigtune.engine.runtime.memory.weights import Weights, loading_kernels


class Runner:
    """Holds one sequence. One thread at a time may use it."""

    def __init__(
        self, model: ModelFile, settings: Settings, report: Report = ignore, topology: Topology | None = None
    ) -> None:
        self.model, self.plan, self._report = model, build_plan(model), report
        self.topology = topology or read_topology()
        self.timed = False  # whether workers time each step
        self.prompt_tokens = self.decode_tokens = 0  # evaluated so far
        arrangement = arrange(self.topology, settings)
        check_fit(footprint(self.plan, arrangement), settings, read_free_memory())
        self._stoppers = ExitStack()
        self._stop = weakref.finalize(self, self._stoppers.close)
        self._stop.atexit = False  # at exit a worker may be waiting for a caller that was interrupted
        try:
            self.experts = self._open_cache(arrangement.settings)
            prepare([*loading_kernels(self.plan), *step_kernels(self.plan), LEAD, FOLLOW], report)
            allocator = Allocator(arrangement, report)
            self.weights = Weights(self.plan, arrangement, allocator, report)
            self._start(arrangement, allocator)
        except BaseException:
            self._stop()
            raise

    def rearrange(self, settings: Settings) -> None:
        """Change the settings that leave the weights where they are. The context is lost."""
        arrangement = arrange(self.topology, settings)
        assert arrangement.weight_layout == self.weights.layout
        self._stoppers.close()
        self.experts = self._open_cache(arrangement.settings)
        self._start(arrangement, Allocator(arrangement, self._report))

    def _open_cache(self, settings: Settings) -> ExpertCache | None:
        if settings.expert_cache == "off" and not mixtures_of(self.plan):
            return None
        return self._stoppers.enter_context(closing(ExpertCache(self.model, self.plan, settings)))

    def _start(self, arrangement: Arrangement, allocator: Allocator) -> None:
        self.arrangement, self.position = arrangement, 0
        self.context = context_of(self.plan, arrangement.settings)
        self.settings = replace(arrangement.settings, context=self.context)
        for notice in arrangement.notices:
            self._report(notice)
        if self.context > self.plan.trained_context:
            self._report(Notice(f"The model was trained on {self.plan.trained_context} tokens; past that it degrades."))
        self.cache = KvCache(self.plan, self.context, arrangement, allocator, self.weights)
        self._states = States(self.plan, self.context, arrangement, allocator)
        if self.experts:
            self.experts.start(self.weights, arrangement, self.topology, allocator, self._report)
        loaded = Loaded(self.plan, self.context, self.weights, self.cache, self._states, self.experts)
        self.teams: list[Team] = []  # decode, then prompt unless the batch is one token
        self._stoppers.callback(_close_all, self.teams)
        for tokens in sorted({1, min(self.settings.batch, self.context)}):
            seats = arrangement.decode if tokens == 1 else arrangement.prompt
            program_for = partial(Program, loaded, tokens)
            self.teams.append(Team(seats, arrangement, allocator, program_for, decoding=tokens == 1))

    def evaluate(self, tokens: Sequence[int], outputs: int = 1) -> NDArray[np.float32]:
        """Append tokens to the context, and return the logits of the last `outputs` of them."""
        if not self.teams:
            raise RigtuneError("This engine is closed. Open a new one.")
        vocabulary, ids = self.plan.logits.columns, np.asarray(tokens)
        if ids.ndim != 1 or (len(ids) and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= vocabulary)):
            raise InputError(f"Tokens must be a list of whole numbers from 0 to {vocabulary - 1}. Use tokenize().")
        check_length(self.position + len(ids), self.context)
        ids = ids.astype(np.int64)
        logits = np.empty((outputs, padded(vocabulary)), np.float32)
        first_output = len(ids) - outputs
        for start in range(0, len(ids), self.settings.batch):
            batch = ids[start : start + self.settings.batch]
            wanted = logits[max(0, start - first_output) : max(0, start + len(batch) - first_output)]
            self.teams[len(batch) > 1].run(batch, self.position, wanted, self.timed)
            self.position += len(batch)
            if len(batch) > 1:
                self.prompt_tokens += len(batch)
            else:
                self.decode_tokens += 1
            if self.experts:
                self.experts.after_batch(decoded=len(batch) == 1)
        return logits[:, :vocabulary]

    @contextmanager
    def remembering_experts(self) -> Iterator[None]:
        """For real use, as against benchmarks: start the cache with the experts that were hot last time."""
        if self.experts:
            self.experts.load_hot_set()
        try:
            yield
        finally:
            if self.experts:
                self.experts.save_hot_set()

    def bookmark(self) -> None:
        """Keep a recurrent model's state, so that `rewind` can come back here."""
        self._states.bookmark(self.position)

    def rewind(self, position: int) -> int:
        """Forget the tokens from a position on, or from an earlier one if the model must. Returns how many remain."""
        self.position = self._states.rewind(self.position, position)
        return self.position

    def close(self) -> None:
        """Stop the workers and give the memory back."""
        if self._stop.alive:
            self._stop()
            del self.weights, self.cache, self._states, self.experts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _close_all(teams: list[Team]) -> None:
    while teams:
        teams.pop().close()
