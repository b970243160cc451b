"""The search, on a back end whose speeds and clock are made up."""

import math
import random

import pytest
from scipy import stats

from rigtune import RigtuneError, Settings
from rigtune.engine.events import ignore
from rigtune.engine.runtime.figures import Workload
from rigtune.engine.tuning.gain import paired_gain
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.search import Search
from rigtune.engine.tuning.space import Space
from support.machines import made_up_machine

DUAL = Space(made_up_machine(cores_per_l3=16), Workload())


class Backend:
    def __init__(self, speeds, seed=0, noise=0.0, drift_per_minute=0.0, load_seconds=5.0):
        self.speeds, self.random, self.noise, self.drift = speeds, random.Random(seed), noise, drift_per_minute
        self.load_seconds, self.now, self.loaded = load_seconds, 0.0, None

    def share_weights(self, first, second):
        return len({(s.placement, s.nodes, s.huge_pages) for s in (first, second)}) == 1

    def measure(self, stage, settings, repeats, fresh=False):
        if fresh or not self.loaded or not self.share_weights(self.loaded, settings):
            self.now, self.loaded = self.now + self.load_seconds, settings
        if isinstance(speeds := self.speeds(settings, stage), str):
            return Trial(stage=stage, settings=settings, error=speeds)
        runs = []
        for _ in range(repeats + 1):
            runs.append([s * math.exp(self.random.gauss(self.drift * self.now / 60, self.noise)) for s in speeds])
            self.now += 512 / runs[-1][0] + 64 / runs[-1][1]
        return Trial(stage=stage, settings=settings).with_runs(*map(list, zip(*runs[1:], strict=True)))

    def search(self, budget_seconds=900, space=DUAL):
        return Search(self, space, budget_seconds, ignore, lambda: self.now).run(space.resolved(Settings()))


def flat(settings, stage):
    return 400, 40


def peaked(settings, stage):
    """Row split pays, prompts like every thread, and decoding is best on 24."""
    placed = 1.5 if (settings.placement, settings.nodes) == ("row-split", None) else 1
    return 100 * math.sqrt(settings.batch_threads), placed * 40 / (1 + abs(settings.threads - 24) / 20)


def test_the_interval_is_students():
    before, after = [10.0, 11.0, 10.4, 9.7], [9.0, 10.5, 9.1, 9.2]
    expected = stats.ttest_rel([*map(math.log, before)], [*map(math.log, after)]).confidence_interval()
    assert paired_gain(before, after)[1] == pytest.approx([math.expm1(end) for end in expected])


def test_a_real_gain_is_found_and_confirmed_in_alternating_runs():
    outcome = Backend(peaked, noise=0.01).search()
    best = outcome.best.settings
    assert (outcome.verdict, best.placement, best.threads, best.batch_threads) == ("faster", "row-split", 24, 64)
    seconds = [512 / p + 128 / d for p, d in (peaked(s, "") for s in (outcome.baseline.settings, best))]
    assert outcome.gain_interval[0] < seconds[0] / seconds[1] - 1 < outcome.gain_interval[1]
    confirmed = [trial.settings == best for trial in outcome.trials if trial.stage == "confirm"]
    assert confirmed[:8] == [False, True, True, False] * 2


def test_noise_and_drift_seldom_win():
    outcomes = [Backend(flat, seed, noise=0.1, drift_per_minute=0.02).search(600) for seed in range(200)]
    assert sum(outcome.verdict == "faster" for outcome in outcomes) <= 10
    assert all(o.best.settings == o.baseline.settings for o in outcomes if o.verdict == "no-difference")
    assert not any(outcome.verdict == "provisional" for outcome in outcomes)


@pytest.mark.parametrize(("budget_seconds", "load_seconds"), [(60, 1), (300, 5), (300, 40), (1800, 80)])
def test_the_budget_is_kept(budget_seconds, load_seconds):
    backend = Backend(peaked, noise=0.03, load_seconds=load_seconds)
    backend.search(budget_seconds)
    assert backend.now <= 1.1 * budget_seconds


def test_a_failed_trial_keeps_its_row_and_the_search_goes_on():
    outcome = Backend(lambda s, stage: "no room" if s.placement == "mirror" else peaked(s, stage)).search()
    assert [trial.error for trial in outcome.trials if trial.error] == ["no room"]
    assert outcome.verdict == "faster"


def test_a_failed_baseline_is_the_error():
    with pytest.raises(RigtuneError, match="no room"):
        Backend(lambda settings, stage: "no room").search()


def test_an_interruption_keeps_the_trials_and_claims_nothing():
    def interrupted(settings, stage):
        if stage == "confirm":
            raise KeyboardInterrupt
        return peaked(settings, stage)

    outcome = Backend(interrupted).search()
    assert (outcome.verdict, outcome.gain, outcome.best.settings.placement) == ("provisional", None, "row-split")


def test_the_matched_comparison_changes_only_the_placement():
    rung = Backend(peaked).search().placement_comparison()
    compared = {row["placement"] for row in rung.details["trials"]}
    assert compared == {"first-touch", "row-split", "mirror per node", "interleave"}


def test_each_socket_is_tried_alone_and_mirrors_at_both_scopes():
    space = Space(made_up_machine(nodes_per_socket=4), Workload())
    tried = space.placements(space.resolved(Settings()))
    assert {("0-3", 16), ("4-7", 16)} <= {(s.nodes, s.threads) for s in tried if s.placement == "row-split"}
    assert {s.mirror_scope for s in tried if s.placement == "mirror"} == {"node", "socket"}


def test_one_node_spends_no_time_on_placement():
    outcome = Backend(flat).search(space=Space(made_up_machine(sockets=1), Workload()))
    assert {trial.stage for trial in outcome.trials} == {"baseline", "threads", "batch", "huge pages", "confirm"}
    assert outcome.placement_comparison() is None
