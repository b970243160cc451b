"""New, alternating runs of the baseline and its challengers, from which alone a verdict comes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import Goal, Trial
from rigtune.engine.tuning.search.gain import paired_gain
from rigtune.engine.tuning.search.space import Config
from rigtune.engine.tuning.search.trial_runner import TrialRunner
from rigtune.engine.tuning.stages import TrialStage

MIN_ROUNDS = 3
_OVERRUN = 1.05  # of the budget
_PATIENCE = 5  # a run has hung once it has taken this many times its expected time, and these seconds more
_PATIENCE_SECONDS = 30.0
_UNHURRIED_SECONDS = 600.0  # where no limit was set, a machine that turns busy must not look like a hang
_SOAK_TRIAL_SECONDS = 30
_FORGIVEN_FAILURES = 1  # of each contender, since one may be the machine's fault

# The contenders are the baseline, which comes first, and its challengers. A round is one run of each.
Contenders = dict[Config, tuple[float, float]]  # with the prompt and decode speed that each is expected to have


class KeepsFailingError(Exception):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial.error)
        self.trial = trial


@dataclass(frozen=True)
class Rounds:
    runs: dict[Config, list[Trial]]
    workload: Workload

    def __len__(self) -> int:
        return min(map(len, self.runs.values()))

    def gain(
        self, baseline: Config, challenger: Config, goal: Goal, challenger_count: int = 1
    ) -> tuple[float, tuple[float, float]]:
        before = [run.seconds(goal, self.workload) for run in self.runs[baseline]]
        after = [run.seconds(goal, self.workload) for run in self.runs[challenger]]
        return paired_gain(before, after, challenger_count)

    def pooled(self, contender: Config) -> Trial:
        runs = self.runs[contender]
        pooled = runs[-1].with_runs([run.prompt_runs[0] for run in runs], [run.decode_runs[0] for run in runs])
        pooled.marks = list(dict.fromkeys(mark for run in runs for mark in run.marks))
        return pooled


class Confirmation:
    def __init__(self, runner: TrialRunner, note: Callable[[str], None]) -> None:
        self._runner = runner
        self._note = note
        self._next_prompt = 1  # no held-out prompt serves two rounds, since a server may have cached it
        self.failures = Counter[Config]()

    def round_seconds(self, contenders: Contenders) -> float:
        order = list(contenders)
        return sum(
            self._expected_seconds(order[index - 1], contender, contenders[contender], 1)
            for index, contender in enumerate(order)
        )

    def alternate(self, stage: TrialStage, contenders: Contenders, count: int, spare_seconds: float = 0.0) -> Rounds:
        """Run `count` rounds. Results never end it early: stopping when the interval looks good would bias it."""
        runner = self._runner
        done = Rounds({contender: [] for contender in contenders}, runner.workload)
        done_seconds = 0.0
        while len(done) < count:
            each_seconds = done_seconds / len(done) if done else self.round_seconds(contenders)
            overruns = runner.spent_seconds + each_seconds + spare_seconds > _OVERRUN * runner.budget_seconds
            if overruns and (runner.budget_is_limit or len(done) >= MIN_ROUNDS):
                break
            started = runner.spent_seconds
            try:
                runs = self._round(stage, contenders, backwards=len(done) % 2 == 1)
            except KeepsFailingError as error:
                is_baseline = error.trial.settings == next(iter(contenders))
                if is_baseline and len(done) >= MIN_ROUNDS:
                    self._note(f"The baseline failed again, so the verdict rests on the pairs so far. {error}")
                    break
                raise
            if runs:
                done_seconds += runner.spent_seconds - started
                for contender, run in runs.items():
                    done.runs[contender].append(run)
        return done

    def hold_load(self, winner: Config, rates: tuple[float, float], seconds: float) -> None:
        """Keep the winner working, in trials of about half a minute, so that its slowing shows in their rows."""
        runner = self._runner
        until = runner.spent_seconds + seconds
        each_seconds = runner.run_seconds(winner, rates, 1) - runner.run_seconds(winner, rates, 0)
        while (left_seconds := until - runner.spent_seconds) > 0:
            repeats = max(1, int(min(_SOAK_TRIAL_SECONDS, left_seconds) / each_seconds) - 1)
            self._run(TrialStage.SOAK, winner, rates, repeats, self._take_prompts(repeats), restart=False)

    def _round(self, stage: TrialStage, contenders: Contenders, backwards: bool) -> dict[Config, Trial] | None:
        """A round with a failed run is void, since only neighbours in time can be paired."""
        baseline, *challengers = contenders
        # Where the pages fall differs from load to load, so contenders that load apart must do so every time.
        restart = any(self._runner.backend.switch_seconds(baseline, challenger) for challenger in challengers)
        prompt = self._take_prompts(1)
        runs = {}
        for contender in reversed(contenders) if backwards else contenders:
            runs[contender] = self._run(stage, contender, contenders[contender], 1, prompt, restart)
            if runs[contender].error:
                return None
        return runs

    def _run(
        self,
        stage: TrialStage,
        contender: Config,
        rates: tuple[float, float],
        repeats: int,
        first_prompt: int,
        restart: bool,
    ) -> Trial:
        grace_seconds = _PATIENCE_SECONDS if self._runner.budget_is_limit else _UNHURRIED_SECONDS
        seconds = self._expected_seconds(None, contender, rates, repeats) + self._runner.fill_seconds(contender, rates)
        limit_seconds = _PATIENCE * seconds + grace_seconds
        run = self._runner.measure(stage, contender, repeats, limit_seconds, restart, first_prompt)
        if run.error:
            self.failures[contender] += 1
            if self.failures[contender] > _FORGIVEN_FAILURES:
                raise KeepsFailingError(run)
            self._note(f"Trial {len(self._runner.trials)} failed, and is left out of the verdict. {run.error}")
        return run

    def _take_prompts(self, count: int) -> int:
        """Return the number of the first."""
        self._next_prompt += count
        return self._next_prompt - count

    def _expected_seconds(
        self, before: Config | None, contender: Config, rates: tuple[float, float], repeats: int
    ) -> float:
        load_seconds = self._runner.backend.switch_seconds(before, contender)
        return load_seconds + self._runner.run_seconds(contender, rates, repeats)
