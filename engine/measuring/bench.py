"""Times prompts and decoding, as separate tests on fixed, varied tokens."""

import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.events import Progress, Report
from rigtune.engine.base.phase import Phase
from rigtune.engine.measuring.speeds import Speeds, StepCost, Workload
from rigtune.engine.runtime.batch import Batch, Segment
from rigtune.engine.runtime.cpu.binding.transfers import GPU_WAIT
from rigtune.engine.runtime.gpu.binding.rows import WAITING
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.sample_text import random_tokens, sample_tokens

_WARM_UP_DECODE_TOKENS = 8
_CACHE_WARM_UP_TOKENS = 256
_COPIED_TOKENS = 256
_TEXT_TOKENS = 8192
_SECONDS_PER_NS = 1e-9
_Costs = dict[str, NDArray[np.float64]]  # by the name of a step: busy seconds, waiting seconds, bytes read


class Bench:
    """Fills every sequence to the workload's depth and warms up, and can then repeat the tests.

    A prompt goes to one sequence. Decoding takes a token of each sequence at a time, and counts them all.
    """

    def __init__(self, runner: Runner, workload: Workload, report: Report, copies_depth: bool = False) -> None:
        """With `copies_depth`, most of the depth is copies of the first tokens' KV, which take as long to read."""
        self._runner = runner
        self._workload = workload
        self._report = report
        self._sequences = [runner.sequences.acquire() for _ in range(runner.settings.sequence_count)]
        self._decode_steps = 0

        # Greedy output would loop and reuse a few experts, and so would sequences with the same tokens.
        vocabulary = runner.plan.logits.columns
        count = len(self._sequences)
        tokens = random_tokens(vocabulary, count * workload.context)
        self._tokens = [tokens[index * workload.context : (index + 1) * workload.context] for index in range(count)]
        # Where a cache may be compared, decoding reads on through real text: repeated tokens would be all hits.
        self._text: list[int] | None = None
        if runner.expert_cache and (runner.topology.gpus or runner.settings.expert_cache != "off"):
            self._text = sample_tokens(runner.model, vocabulary, _TEXT_TOKENS)[0]

        self._fill_to_depth(copies_depth)
        self._warm_up()

    def measure(self, repeats: int, breakdown: bool = False) -> Speeds:
        self._runner.timed = breakdown
        prompt = _Test(self._runner, self._prompt, self._workload.prompt_tokens, sequences=1)
        decode = _Test(self._runner, self._decode, self._workload.decode_tokens, len(self._sequences))
        tests = {phase: test for phase, test in ((Phase.PROMPT, prompt), (Phase.DECODE, decode)) if test.length}
        for repeat in range(repeats):
            self._report(Progress("Measuring", repeat, repeats))
            for test in tests.values():
                test.run()
        self._report(Progress("Measuring", repeats, repeats))
        speeds = Speeds(prompt.runs_tps, decode.runs_tps)
        if breakdown:
            speeds.breakdown = {phase.value: test.costs_per_token() for phase, test in tests.items()}
        return speeds

    def time_gpu_steps(self) -> dict[str, list[StepCost]]:
        """By phase, per token. It takes runs of its own, since timing each step slows a GPU."""
        gpus = self._runner.gpus
        workload = self._workload
        tests = {
            Phase.PROMPT: (self._prompt, workload.prompt_tokens, workload.prompt_tokens),
            Phase.DECODE: (self._decode, workload.decode_tokens, workload.decode_tokens * len(self._sequences)),
        }
        costs = {}
        gpus.timed = True
        for phase, (evaluate, length, tokens) in tests.items():
            if length and gpus.members:
                before = gpus.step_seconds
                evaluate(length)
                spent = {step: (seconds - before[step]) / tokens for step, seconds in gpus.step_seconds.items()}
                costs[phase.value] = [_gpu_cost(*step, seconds) for step, seconds in spent.items() if seconds]
        gpus.timed = False
        return costs

    def _fill_to_depth(self, copies: bool) -> None:
        depth = self._workload.depth
        # Which positions sparse attention reads depends on what they hold.
        if copies and not any(attention.sparsity for attention in self._runner.plan.attentions):
            depth = min(depth, _COPIED_TOKENS)
        batch = self._runner.settings.batch
        for index, sequence in enumerate(self._sequences):
            for start in range(0, depth, batch):
                end = min(depth, start + batch)
                self._runner.evaluate(sequence, self._tokens[index][start:end], outputs=0)
                self._report(Progress("Filling the context", index * depth + end, len(self._sequences) * depth))
            self._runner.sequences.pad_for_timing(sequence, self._workload.depth)

    def _warm_up(self) -> None:
        self._prompt(self._workload.prompt_tokens)
        self._decode(min(self._workload.decode_tokens, _WARM_UP_DECODE_TOKENS))
        cache = self._runner.expert_cache
        if cache and self._runner.settings.expert_cache != "off":
            length = max(1, self._workload.decode_tokens)
            for _ in range(0, _CACHE_WARM_UP_TOKENS, length):
                self._decode(length)
                cache.settle()

    def _prompt(self, length: int) -> None:
        depth = self._workload.depth
        self._runner.sequences.truncate(self._sequences[0], depth)
        self._runner.evaluate(self._sequences[0], self._tokens[0][depth : depth + length], outputs=min(1, length))

    def _decode(self, length: int) -> None:
        depth = self._workload.depth
        for sequence in self._sequences:
            self._runner.sequences.truncate(sequence, depth)
        for position in range(depth, depth + length):
            self._decode_steps += 1
            segments = [
                Segment(sequence, [self._token_to_decode(index, position)])
                for index, sequence in enumerate(self._sequences)
            ]
            self._runner.run(Batch(Phase.DECODE, segments))

    def _token_to_decode(self, sequence_index: int, position: int) -> int:
        if not self._text:
            return self._tokens[sequence_index][position]
        start = sequence_index * len(self._text) // len(self._sequences)
        return self._text[(start + self._decode_steps) % len(self._text)]


class _Test:
    """The runs of one test, and what its steps cost."""

    def __init__(self, runner: Runner, evaluate: Callable[[int], None], length: int, sequences: int) -> None:
        self.length = length
        self.runs_tps: list[float] = []
        self._runner = runner
        self._evaluate = evaluate
        self._tokens_per_run = length * sequences
        self._spent: _Costs = defaultdict(lambda: np.zeros(3))

    def run(self) -> None:
        before = _costs_so_far(self._runner)
        started = time.perf_counter()
        self._evaluate(self.length)
        self.runs_tps.append(self._tokens_per_run / (time.perf_counter() - started))
        for name, after in _costs_so_far(self._runner).items():
            self._spent[name] += after - before[name]

    def costs_per_token(self) -> list[StepCost]:
        costs = []
        for name, spent in self._spent.items():
            if spent.any():
                busy_seconds, waiting_seconds, read_bytes = (spent / self._tokens_per_run / len(self.runs_tps)).tolist()
                costs.append(StepCost(name, busy_seconds, waiting_seconds, round(read_bytes)))
        return costs


def _gpu_cost(gpu: int, name: str, seconds: float) -> StepCost:
    waiting_seconds = seconds if name == WAITING else 0.0
    return StepCost(f"GPU {gpu}: {name}", seconds - waiting_seconds, waiting_seconds, read_bytes=0)


def _costs_so_far(runner: Runner) -> _Costs:
    costs: _Costs = defaultdict(lambda: np.zeros(3))
    for pool in runner.pools.values():
        counters = np.stack(pool.counters)  # [workers][steps]
        busy_seconds = counters["busy_ns"].mean(0) * _SECONDS_PER_NS
        waiting_seconds = counters["waiting_ns"].mean(0) * _SECONDS_PER_NS
        by_step = np.column_stack([busy_seconds, waiting_seconds, counters["read_bytes"].sum(0)])
        for step, cost in zip(pool.steps, by_step, strict=True):
            costs[step.name] += cost
    if runner.gpus.members:
        busy, waiting, _ = costs[GPU_WAIT]
        costs[GPU_WAIT] = np.array([0, busy + waiting + runner.gpus.finishing_seconds, 0])
    return costs
