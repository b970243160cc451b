from dataclasses import replace

import msgspec
import numpy as np
import pytest
from scipy import stats

from rigtune.app.state.candidates import SUBJECTS, Candidate, intervals_of, students_factor
from rigtune.app.state.tuning_run import TuningRun
from rigtune.engine.base.declarations import declarations_of
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.results import MemoryLimit, Trial, TrialEnded
from rigtune.engine.tuning.stages import TrialStage
from support import tuning_scenes
from support.tuning_scenes import BASELINE, WINNER


def trial(runs, stage=TrialStage.THREADS, settings=BASELINE, **more):
    return Trial(stage=stage, settings=settings, **more).with_runs(runs, runs)


def run_of(*trials):
    run = TuningRun()
    for each in trials:
        run.take(TrialEnded(each))
    return run


def test_candidates_are_named_by_what_they_change():
    names = [candidate.name for candidate in run_of(*tuning_scenes.trials()).candidates]
    assert names == [
        *("Your settings", "Row-split", "Interleave", "Mirror", "Nodes 0", "22", "36 decode, 44 prompt"),
        *("88, with SMT", "1024", "On", "Off", "10GiB", "35GiB"),
    ]


def test_a_candidate_that_changes_several_things_is_named_by_its_stages():
    several = trial([6], TrialStage.BATCH, replace(BASELINE, batch=64, threads=3, huge_pages=True))
    elsewhere = trial([4], TrialStage.BATCH, replace(BASELINE, placement="mirror"))
    run = run_of(trial([5], TrialStage.BASELINE), several, elsewhere)
    assert [(each.stage, each.name) for each in run.candidates[1:]] == [
        ("batch", "64, and 2 more"),
        ("placement", "Mirror"),
    ]
    assert run.stages()[1].text == "64"


def test_each_stages_subjects_are_settings():
    declared = {*declarations_of(Settings), *declarations_of(LlamaSettings)}
    assert {name for names in SUBJECTS.values() for name in names} <= declared


def test_the_first_trial_of_another_engine_is_named_for_it():
    baseline = trial([5], TrialStage.BASELINE, LlamaSettings(), backend="llama.cpp")
    assert run_of(baseline, trial([6], TrialStage.START)).candidates[1].name == "The embedded engine"


def test_students_factor_is_scipys():
    freedoms = [*range(1, 40), 1000]
    assert list(map(students_factor, freedoms)) == pytest.approx(list(stats.t.ppf(0.975, freedoms)), rel=0.001)


def test_one_candidate_has_students_interval():
    runs = [9.0, 10.0, 100 / 9]
    expected = stats.ttest_1samp(np.log(runs), 0).confidence_interval(0.95)
    assert intervals_of([Candidate(trial(runs))], Phase.DECODE)[0] == pytest.approx(np.exp(expected), rel=1e-4)


def test_intervals_hold_the_true_speed_95_times_in_100():
    noise = np.random.default_rng(0)
    held = []
    for _ in range(300):
        candidates = [Candidate(trial(list(20 * np.exp(noise.normal(0, 0.03, count))))) for count in (2, 2, 2, 1, 2)]
        held += [low <= 20 <= high for low, high in intervals_of(candidates, Phase.DECODE)]
    assert 0.93 < np.mean(held) < 0.97


def test_single_runs_give_no_interval():
    assert intervals_of([Candidate(trial([3.0]))], Phase.DECODE) == [None]


def test_a_lucky_trial_loses_the_lead_when_it_is_repeated():
    lucky = replace(BASELINE, threads=3)
    run = run_of(trial([10, 10], TrialStage.BASELINE), trial([12], settings=lucky), trial([8, 8], settings=lucky))
    assert [step.leader.settings for step in run.steps] == [BASELINE, lucky, BASELINE]
    assert run.leads() == [] and run.trials[1].decode_runs == [12]


def test_time_goes_on_after_a_resume():
    first = [trial([10], TrialStage.BASELINE, ended_seconds=10), trial([11], settings=WINNER, ended_seconds=30)]
    second = [trial([10], TrialStage.BASELINE, ended_seconds=12), trial([11], TrialStage.CONFIRM, ended_seconds=40)]
    assert [step.at for step in run_of(*first, *second).steps] == [10, 30, 42, 70]


def test_trials_without_times_are_counted():
    timed, *rest = tuning_scenes.trials()[:3]
    run = run_of(timed, *(msgspec.structs.replace(each, ended_seconds=None) for each in rest))
    assert [step.at for step in run.steps] == [1, 2, 3] and not run.has_times


def test_a_limit_that_was_passed_is_not_shown():
    run = run_of(trial([10], TrialStage.BASELINE))
    run.take(MemoryLimit(11))
    assert run.limit_tps == 11
    run.take(TrialEnded(trial([12], settings=WINNER)))
    assert run.limit_tps is None
