"""Times prompts and decoding, as separate tests on fixed, varied tokens."""

import time
from collections import defaultdict

import numpy as np

from rigtune.engine.events import Progress, Report
from rigtune.engine.runtime.figures import Speeds, StepCost, Workload
from rigtune.engine.runtime.runner import Runner

_WARM_UP_DECODE_TOKENS = 8


class Bench:
    """Fills the context to the workload's depth and warms up, and can then repeat the tests."""

    def __init__(self, runner: Runner, workload: Workload, report: Report) -> None:
        self._runner, self._workload, self._report = runner, workload, report
        # Greedy output would loop and reuse a few experts.
        self._tokens = np.random.default_rng(0).integers(runner.plan.logits.columns, size=workload.context).tolist()
        runner.position = 0
        while runner.position < workload.depth:
            end = min(workload.depth, runner.position + runner.settings.batch)
            runner.evaluate(self._tokens[runner.position : end], outputs=0)
            report(Progress("Filling the context", end, workload.depth))
        self._prompt_seconds(workload.prompt_tokens)
        self._decode_seconds(min(workload.decode_tokens, _WARM_UP_DECODE_TOKENS))

    def measure(self, repeats: int) -> Speeds:
        speeds, work = Speeds([], []), self._workload
        for repeat in range(repeats):
            self._report(Progress("Measuring", repeat, repeats))
            if work.prompt_tokens:
                speeds.prompt_runs.append(work.prompt_tokens / self._prompt_seconds(work.prompt_tokens))
            if work.decode_tokens:
                speeds.decode_runs.append(work.decode_tokens / self._decode_seconds(work.decode_tokens))
        self._report(Progress("Measuring", repeats, repeats))
        return speeds

    def breakdown(self) -> dict[str, list[StepCost]]:
        """Run each test once more, with the workers timing every step."""
        tests = (
            ("prompt", self._runner.teams[-1], self._workload.prompt_tokens, self._prompt_seconds),
            ("decode", self._runner.teams[0], self._workload.decode_tokens, self._decode_seconds),
        )
        costs = {}
        for phase, team, tokens, run in tests:
            if not tokens:
                continue
            before = np.stack(team.tallies)
            self._runner.timed = True
            run(tokens)
            self._runner.timed = False
            spent = (np.stack(team.tallies).view(np.int64) - before.view(np.int64)).sum(0).reshape(-1, 3) / tokens
            by_name: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
            for step, tally in zip(team.steps, spent, strict=True):
                by_name[step.name] += tally
            seconds_per_ns = 1e-9 / len(team.seats)
            costs[phase] = [
                StepCost(name, float(busy_ns * seconds_per_ns), float(waiting_ns * seconds_per_ns), round(read_bytes))
                for name, (busy_ns, waiting_ns, read_bytes) in by_name.items()
            ]
        return costs

    def _prompt_seconds(self, count: int) -> float:
        self._runner.position = depth = self._workload.depth
        started = time.perf_counter()
        self._runner.evaluate(self._tokens[depth : depth + count], outputs=min(1, count))
        return time.perf_counter() - started

    def _decode_seconds(self, count: int) -> float:
        self._runner.position = depth = self._workload.depth
        started = time.perf_counter()
        for token in self._tokens[depth : depth + count]:
            self._runner.evaluate([token])
        return time.perf_counter() - started
