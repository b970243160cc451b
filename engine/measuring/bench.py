"""Times prompts and decoding, as separate tests on fixed, varied tokens."""

import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.events import Progress, Report
from rigtune.engine.measuring.speeds import Speeds, StepCost, Workload
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.sample_text import random_tokens, sample_tokens

_WARM_UP_DECODE_TOKENS, _CACHE_WARM_UP_TOKENS, _TEXT_TOKENS = 8, 256, 8192
Tallies = dict[str, NDArray[np.float64]]  # by kind of step: busy seconds, waiting seconds, bytes


class Bench:
    """Fills the context to the workload's depth and warms up, and can then repeat the tests."""

    def __init__(self, runner: Runner, workload: Workload, report: Report) -> None:
        self._runner, self._workload, self._report = runner, workload, report
        # Greedy output would loop and reuse a few experts.
        vocabulary, cache = runner.plan.logits.columns, runner.experts
        self._tokens, self._decoded = random_tokens(vocabulary, workload.context), 0
        # Where a cache may be compared, decoding reads on through real text: repeated tokens would be all hits.
        self._text = None
        if cache and (runner.topology.gpus or runner.settings.expert_cache != "off"):
            self._text = sample_tokens(runner.model, vocabulary, _TEXT_TOKENS)[0]
        runner.position = 0
        while runner.position < workload.depth:
            end = min(workload.depth, runner.position + runner.settings.batch)
            runner.evaluate(self._tokens[runner.position : end], outputs=0)
            report(Progress("Filling the context", end, workload.depth))
        self._prompt(workload.prompt_tokens)
        self._decode(min(workload.decode_tokens, _WARM_UP_DECODE_TOKENS))
        if cache and runner.settings.expert_cache != "off":
            for _ in range(0, _CACHE_WARM_UP_TOKENS, count := max(1, workload.decode_tokens)):
                self._decode(count)
                cache.settle()

    def measure(self, repeats: int, breakdown: bool = False) -> Speeds:
        speeds = Speeds([], [])
        tests: list[tuple[str, int, Callable[[int], None], list[float]]] = [
            ("prompt", self._workload.prompt_tokens, self._prompt, speeds.prompt_runs),
            ("decode", self._workload.decode_tokens, self._decode, speeds.decode_runs),
        ]
        spent: dict[str, Tallies] = defaultdict(lambda: defaultdict(lambda: np.zeros(3)))
        self._runner.timed = breakdown
        for repeat in range(repeats):
            self._report(Progress("Measuring", repeat, repeats))
            for phase, tokens, test, runs in (test for test in tests if test[1]):
                before, started = self._tallies(), time.perf_counter()
                test(tokens)
                runs.append(tokens / (time.perf_counter() - started))
                for name, after in self._tallies().items():
                    spent[phase][name] += (after - before[name]) / (tokens * repeats)
        self._report(Progress("Measuring", repeats, repeats))
        if breakdown:
            for phase, kinds in spent.items():
                costs = {name: tally.tolist() for name, tally in kinds.items() if tally.any()}
                speeds.breakdown[phase] = [StepCost(name, c[0], c[1], round(c[2])) for name, c in costs.items()]
        return speeds

    def _tallies(self) -> Tallies:
        tallies: Tallies = defaultdict(lambda: np.zeros(3))
        for team in self._runner.teams:
            mean_seconds_per_ns = 1e-9 / len(team.seats)
            totals = np.stack(team.tallies).view(np.int64).sum(0).reshape(-1, 3)
            for step, total in zip(team.steps, totals * (mean_seconds_per_ns, mean_seconds_per_ns, 1), strict=True):
                tallies[step.name] += total
        return tallies

    def _prompt(self, count: int) -> None:
        self._runner.position = depth = self._workload.depth
        self._runner.evaluate(self._tokens[depth : depth + count], outputs=min(1, count))

    def _decode(self, count: int) -> None:
        self._runner.position = depth = self._workload.depth
        for index in range(count):
            text, self._decoded = self._text, self._decoded + 1
            self._runner.evaluate([text[self._decoded % len(text)] if text else self._tokens[depth + index]])
