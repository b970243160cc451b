"""The search, on a back end whose speeds and clock are made up."""

import math
from dataclasses import replace
from itertools import cycle

import pytest
from scipy import stats

from benchmarks.rigs.catalogue import KNOWN
from benchmarks.search import NEAR, optimum_seconds, run
from rigtune import InputError, RigtuneError, Settings
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.measuring.speeds import Traffic, Workload
from rigtune.engine.tuning.embedded.space import EmbeddedSpace
from rigtune.engine.tuning.results import Trial, request_seconds
from rigtune.engine.tuning.search.beliefs.failures import chances_of_working
from rigtune.engine.tuning.search.beliefs.surrogate import Foreknowledge
from rigtune.engine.tuning.search.gain import paired_gain, unpaired_gain
from rigtune.engine.tuning.search.overrides import OverriddenSpace, Overrides
from rigtune.engine.tuning.search.trade import Estimated, trade_of
from support.machines import made_up_machine
from support.simulation import Remembered, SimulatedBackend


def space_of(**shape):
    topology = made_up_machine(**shape)
    return EmbeddedSpace(arrange(topology, Settings()).settings, topology, Workload())


DUAL = space_of(cores_per_l3=16)
REMEMBERED = Remembered(DUAL)


class Backend(SimulatedBackend):
    def search(self, budget_seconds=900, space=DUAL, earlier=(), **options):
        return super().search(REMEMBERED if space is DUAL else Remembered(space), budget_seconds, earlier, **options)


def flat(settings, stage):
    return 400, 40


def peaked(settings, stage):
    """Row split pays, prompts like every thread, and decoding is best on 24."""
    placed = 1.5 if (settings.placement, settings.nodes) == ("row-split", None) else 1
    return 100 * math.sqrt(settings.batch_threads), placed * 40 / (1 + abs(settings.threads - 24) / 20)


def test_a_cliff_rules_out_what_lies_beyond_it_and_no_more():
    working = [Settings(batch=512), Settings(batch=512, placement="mirror", mirror_scope="socket")]
    failed = [Settings(batch=2048), Settings(batch=512, placement="mirror")]
    asked = [
        Settings(batch=4096, threads=3),
        Settings(batch=256, placement="mirror"),
        Settings(batch=1024),
        Settings(placement="row-split"),
    ]
    assert (chances_of_working(asked, working, failed) > 0.5).tolist() == [False, False, True, True]


@pytest.mark.parametrize("name", ["huge pages gain 12% or lose 40%", "an expert cache costs prompts"])
def test_the_optimum_is_nearly_reached_where_settings_interact(name):
    rig = next(rig for rig in KNOWN if rig.name == name)
    seconds, _ = run(rig, seed=0, most_trials=30)
    assert seconds <= NEAR * optimum_seconds(rig)


@pytest.mark.parametrize("source", ["prediction", "history"])
def test_what_is_known_beforehand_is_tried_first(source):
    def speeds(settings, stage=""):
        return 400, 60 if settings.placement == "interleave" else 40

    known = Foreknowledge(speeds) if source == "prediction" else Foreknowledge(trials=Backend(speeds).search().trials)
    outcome = Backend(speeds, most_trials=2).search(foreknowledge=known)
    assert outcome.trials[1].settings.placement == "interleave"


def test_a_conflict_between_the_phases_is_told_with_its_break_even():
    tried = [(100, 20), (200, 10), (104, 19), (120, 10.2), (202, 9.9)]
    trade = trade_of([Estimated(Settings(threads=n), *rates) for n, rates in enumerate(tried, 1)], Settings())
    # Reading 10 tokens and writing one takes either 0.15 s.
    assert [(point.changes, round(point.from_read_per_written, 6)) for point in trade] == [
        ("decode threads 1", 0),
        ("decode threads 2", 10),
    ]
    assert not trade_of([Estimated(Settings(), 100, 20), Estimated(Settings(threads=1), 200, 19.5)], Settings())


def test_a_workload_weighs_the_phases_and_gets_a_curve():
    def speeds(settings, stage):
        slowing = 1 + backend.workload.depth / 1000
        prompt_tps, decode_tps = (400, 40) if settings.huge_pages else (800, 30)
        return prompt_tps / slowing, decode_tps / slowing

    backend = Backend(
        speeds, workload=Workload(512, 64, 1000, Traffic(name="long", read_tokens=9000, written_tokens=9))
    )
    outcome = backend.search(None, space_of(sockets=1))
    assert not outcome.best.settings.huge_pages and "on a long document" in outcome.headline()
    best = [(point.depth, point.decode_tps) for point in outcome.depth_curve if point.side == "best"]
    assert best == [(0, 30), (250, 24), (500, 20), (1000, 15)] and len(outcome.depth_curve) == 8
    assert len(outcome.trade) == 2


def test_runs_of_different_days_get_welchs_interval():
    before, after = [10.0, 11.0, 10.4, 9.7], [9.0, 10.5, 9.1]
    logs = [[*map(math.log, seconds)] for seconds in (before, after)]
    expected = stats.ttest_ind(*logs, equal_var=False).confidence_interval()
    assert unpaired_gain(before, after)[1] == pytest.approx([math.expm1(end) for end in expected])


def test_the_interval_is_students():
    before, after = [10.0, 11.0, 10.4, 9.7], [9.0, 10.5, 9.1, 9.2]
    expected = stats.ttest_rel([*map(math.log, before)], [*map(math.log, after)]).confidence_interval()
    assert paired_gain(before, after)[1] == pytest.approx([math.expm1(end) for end in expected])


def test_each_further_rival_widens_the_interval():
    before, after = [10.0, 11.0, 10.4, 9.7], [9.0, 10.5, 9.1, 9.2]
    expected = stats.ttest_rel([*map(math.log, before)], [*map(math.log, after)]).confidence_interval(0.975)
    assert paired_gain(before, after, challenger_count=2)[1] == pytest.approx([math.expm1(end) for end in expected])


def test_sides_that_load_apart_are_loaded_afresh_for_every_run():
    loads = []
    backend = Backend(lambda settings, stage: loads.append((stage, backend.loads)) or peaked(settings, stage))
    outcome = backend.search()
    assert len({count for stage, count in loads if stage == "confirm"}) == 2 * outcome.pairs


def test_drift_is_remarked_on():
    assert "drifted" in Backend(flat, drift_per_minute=0.03).search().notes[0]
    assert not Backend(flat).search().notes


def test_a_winner_that_fails_in_the_confirmation_is_not_kept():
    outcome = Backend(lambda settings, stage: "crashed" if stage == "confirm" else peaked(settings, stage)).search()
    assert (outcome.verdict, outcome.best.settings) == ("provisional", DUAL.start)


def hanging(stage_of_hang, numbers):
    """The peaked surface, on which these trials of a stage hang. Without a stage, the search's are meant."""
    stages = []

    def speeds(settings, stage):
        stages.append(stage if stage in ("baseline", "confirm", "soak", "hot") else None)
        hangs = stages[-1] == stage_of_hang and stages.count(stage_of_hang) in numbers
        return (0.1, 0.01) if hangs else peaked(settings, stage)

    return speeds


def test_a_hang_that_takes_the_searchs_whole_share_does_not_end_the_run():
    backend = Backend(hanging(None, [1]), load_seconds=1)
    outcome = backend.search(120)
    assert outcome.trials[1].error and outcome.pairs >= 3 and backend.now <= 132


@pytest.mark.parametrize(("stage", "number"), [("confirm", 1), ("confirm", 2), ("confirm", 7), ("soak", 1), ("hot", 2)])
def test_one_hung_run_costs_only_its_round(stage, number):
    outcome = Backend(hanging(stage, [number])).search(1800, soak_seconds=200)
    assert (outcome.verdict, outcome.best.settings) == ("faster", Backend(peaked).search().best.settings)
    assert outcome.hot_gain == pytest.approx(outcome.gain) and "left out of the verdict" in outcome.notes[0]


def test_a_challenger_that_keeps_failing_gives_way_to_the_next():
    best = Backend(peaked).search().best.settings
    outcome = Backend(lambda s, stage: "crashed" if (s, stage) == (best, "confirm") else peaked(s, stage)).search()
    assert outcome.verdict == "faster" and outcome.best.settings != best


def test_a_baseline_that_fails_late_leaves_the_pairs_so_far():
    outcome = Backend(hanging("confirm", [9, 10])).search()
    assert (outcome.verdict, outcome.pairs) == ("faster", 4)


def test_each_round_has_a_prompt_of_its_own_even_after_a_soak():
    backend = Backend(peaked)
    backend.search(900, soak_seconds=200)
    paired = [number for stage, number in backend.prompts if stage in ("confirm", "hot")]
    soaked = {number for stage, number in backend.prompts if stage == "soak"}
    assert paired[::2] == paired[1::2] == sorted(set(paired) - soaked)


def test_many_deep_sequences_are_not_taken_for_a_hang():
    backend = Backend(peaked)
    backend.workload = Workload(depth=4096)
    outcome = backend.search(20_000, replace(DUAL, start=replace(DUAL.start, parallel=16)))
    assert outcome.verdict == "faster" and not any(trial.error for trial in outcome.trials)


def test_a_request_waits_for_those_that_share_the_machine():
    trial = Trial(stage="baseline", settings=Settings(parallel=4), prompt_tps=512, decode_tps=64)
    assert [trial.seconds(goal) for goal in ("request", "decode", "prompt")] == [4 * (1 + 2), 1 / 16, 1 / 512]


def test_a_resumed_run_leaves_earlier_confirmations_out():
    resumed = Backend(peaked).search(earlier=Backend(peaked).search().trials)
    assert sum(trial.stage == "confirm" for trial in resumed.trials) == 2 * resumed.pairs


def test_a_real_gain_is_found_and_confirmed_in_alternating_runs():
    outcome = Backend(peaked, noise=0.01).search()
    best = outcome.best.settings
    assert (outcome.verdict, best.placement, best.threads, best.batch_threads) == ("faster", "row-split", 24, 64)
    seconds = [request_seconds(*peaked(s, "")) for s in (outcome.baseline.settings, best)]
    assert outcome.gain == pytest.approx(seconds[0] / seconds[1] - 1, abs=0.04)
    confirmed = [trial.settings == best for trial in outcome.trials if trial.stage == "confirm"]
    assert confirmed[:8] == [False, True, True, False] * 2


def test_each_change_gets_its_own_part_of_the_gain():
    outcome = Backend(peaked).search(goal="decode")
    gains = {step.change: step.gain for step in outcome.contributions}
    (threads,) = (change for change in gains if change.startswith("decode threads 24"))
    assert (gains["placement row-split"], gains[threads]) == pytest.approx((0.5, 0.4), abs=0.06)
    assert outcome.gain == pytest.approx(1.5 * 1.4 - 1)


def test_a_narrow_win_counts_only_if_the_search_saw_it_too():
    def verdict(search_gain):
        confirmed = cycle([0.99, 1.05, 1.0, 1.03])

        def speeds(settings, stage):
            if settings.huge_pages:
                return 400, 40
            return 400, 40 * (next(confirmed) if stage == "confirm" else search_gain)

        space = OverriddenSpace(space_of(sockets=1), Overrides(dict.fromkeys(["threads", "batch_threads", "batch"])))
        outcome = Backend(speeds).search(1800, space, goal="decode")
        assert outcome.gain_interval[0] > 0
        return outcome.verdict

    assert (verdict(1.0), verdict(1.2)) == ("no-difference", "faster")


def test_noise_and_drift_do_not_win():
    outcomes = [Backend(flat, seed, noise=0.1, drift_per_minute=0.02).search(300) for seed in range(3)]
    assert {(outcome.verdict, outcome.best.settings) for outcome in outcomes} == {("no-difference", DUAL.start)}


@pytest.mark.parametrize(("budget_seconds", "load_seconds"), [(60, 1), (300, 5), (300, 40), (1800, 80)])
@pytest.mark.parametrize("slowness", [1, 1000])
def test_the_budget_is_kept_even_when_trials_hang(budget_seconds, load_seconds, slowness):
    def speeds(settings, stage):
        return [speed / (slowness if settings.threads == 64 else 1) for speed in peaked(settings, stage)]

    backend = Backend(speeds, noise=0.03, load_seconds=load_seconds)
    backend.search(budget_seconds)
    assert backend.now <= 1.1 * budget_seconds


def test_the_default_budget_follows_from_the_load_and_reloads_are_few():
    quick, slow = Backend(peaked, load_seconds=1), Backend(peaked, load_seconds=80)
    outcomes = [backend.search(None) for backend in (quick, slow)]
    assert all((outcome.verdict, outcome.untried) == ("faster", 0) for outcome in outcomes)
    assert slow.runner.budget_seconds > 5 * quick.runner.budget_seconds
    assert slow.loads - 2 * outcomes[1].pairs <= 14  # 7 placements, most of them with both page sizes


@pytest.mark.parametrize("slowness", [5, 20])
@pytest.mark.parametrize("busy_from", ["placement", "threads", "confirm"])
def test_without_a_budget_a_machine_that_turns_busy_still_gets_a_verdict(busy_from, slowness):
    stages = set()

    def speeds(settings, stage):
        stages.add(stage)
        return [speed / (slowness if busy_from in stages else 1) for speed in peaked(settings, stage)]

    assert Backend(speeds).search(None).verdict != "provisional"


def test_without_a_budget_a_challenger_is_confirmed_however_late_it_is(monkeypatch):
    monkeypatch.setattr("rigtune.engine.tuning.search.experiment.default_budget_seconds", lambda *arguments: 0.1)
    outcome = Backend(peaked).search(None)
    assert (outcome.verdict, outcome.pairs) == ("faster", 3)
    assert Backend(peaked).search(0.1).verdict == "provisional"


def test_when_every_candidate_fails_the_baseline_stays():
    outcome = Backend(lambda settings, stage: flat(settings, stage) if stage == "baseline" else "no room").search()
    assert outcome.headline() == "No difference: every other setting that was tried failed."


def test_a_candidate_that_the_budget_cut_off_proves_nothing():
    space = OverriddenSpace(
        space_of(sockets=1), Overrides(dict.fromkeys(["threads", "batch_threads", "batch", "cores"]))
    )
    backend = Backend(lambda settings, stage: (400, 40) if settings.huge_pages else (4, 0.4), load_seconds=1)
    outcome = backend.search(40, space)
    assert [trial.error for trial in outcome.trials] == [None, "too slow"]
    assert outcome.verdict == "provisional"


def test_a_tie_goes_to_less_memory_and_fewer_threads():
    def speeds(settings, stage):
        placed = {"mirror": 1.505, "row-split": 1.5}.get(settings.placement, 1) if not settings.nodes else 1
        return 400 * min(1, settings.batch_threads / 16), 40 * placed * min(1, settings.threads / 16)

    best = Backend(speeds).search().best.settings
    assert best.placement == "row-split" and 16 <= best.threads < 24


@pytest.mark.parametrize(("hot_factor", "verdict"), [(1, "faster"), (0.3, "no-difference")])
def test_a_winner_must_hold_when_hot(hot_factor, verdict):
    def speeds(settings, stage):
        slowed = stage == "hot" and settings.placement == "row-split"
        return [speed * (hot_factor if slowed else 1) for speed in peaked(settings, stage)]

    backend = Backend(speeds)
    outcome = backend.search(900, soak_seconds=200)
    assert outcome.verdict == verdict and "when hot" in outcome.headline() and backend.now <= 990
    assert sum(trial.stage == "soak" for trial in outcome.trials) > 3


def test_settings_that_fail_with_a_full_context_give_way_to_the_next(monkeypatch):
    monkeypatch.setattr(EmbeddedSpace, "full_context_tokens", lambda self, settings: 4096)

    def speeds(settings, stage):
        return (
            "out of memory"
            if stage == "full context" and settings.placement == "row-split"
            else peaked(settings, stage)
        )

    outcome = Backend(speeds).search(1800, replace(DUAL))
    assert outcome.verdict == "faster" and outcome.best.settings.placement != "row-split"
    assert sum(trial.stage == "full context" for trial in outcome.trials) <= 3  # and not one for each thread count


def test_pins_hold_and_further_values_are_tried():
    overrides = Overrides.parse(("batch-threads=20", "huge_pages"), ("threads=23,25",), False, [Settings])
    settings = [trial.settings for trial in Backend(peaked).search(space=OverriddenSpace(DUAL, overrides)).trials]
    assert {(s.batch_threads, s.huge_pages) for s in settings} == {(20, True)} and {23, 25} <= {
        s.threads for s in settings
    }


@pytest.mark.parametrize(
    ("pins", "tries", "cause"),
    [
        ([], ["parallel=1,8"], "one --parallel"),
        (["thread"], [], "Did you mean threads"),
        ([], ["batch=big"], "whole number"),
        (["batch"], ["batch=1"], "pinned"),
    ],
)
def test_bad_overrides(pins, tries, cause):
    with pytest.raises(InputError, match=cause):
        Overrides.parse(pins, tries, False, [Settings])


def test_a_failed_trial_keeps_its_row_and_the_search_goes_on():
    outcome = Backend(lambda s, stage: "no room" if s.placement == "mirror" else peaked(s, stage)).search()
    assert [trial.error for trial in outcome.trials if trial.error] == ["no room"]
    assert outcome.verdict == "faster"


def test_a_failed_baseline_is_the_error():
    with pytest.raises(RigtuneError, match="no room"):
        Backend(lambda settings, stage: "no room").search()


def test_an_interruption_claims_nothing_and_a_resumed_run_keeps_the_search():
    def interrupted(settings, stage):
        if stage == "confirm":
            raise KeyboardInterrupt
        return peaked(settings, stage)

    stopped = Backend(interrupted).search()
    assert (stopped.verdict, stopped.gain, stopped.best.settings.placement) == ("provisional", None, "row-split")
    resumed = Backend(peaked).search(earlier=stopped.trials)
    searched = [trial for trial in resumed.trials[len(stopped.trials) :] if trial.stage not in ("baseline", "confirm")]
    assert len(searched) <= 4  # the new baseline may raise a doubt or two
    assert (resumed.verdict, resumed.best.settings) == ("faster", stopped.best.settings)


def test_the_matched_comparison_changes_only_the_placement():
    observation = Backend(peaked).search().placement_comparison()
    compared = {row["placement"] for row in observation.details["trials"]}
    assert compared == {"first-touch", "row-split", "mirror per node", "interleave"}


def test_each_socket_is_tried_alone_and_mirrors_at_both_scopes():
    space = space_of(nodes_per_socket=4)
    tried = space.placements(space.start)
    assert {("0-3", 16), ("4-7", 16)} <= {(s.nodes, s.threads) for s in tried if s.placement == "row-split"}
    assert {s.mirror_scope for s in tried if s.placement == "mirror"} == {"node", "socket"}


def test_one_node_spends_no_time_on_placement():
    outcome = Backend(flat).search(space=space_of(sockets=1))
    assert "placement" not in {trial.stage for trial in outcome.trials}
    assert outcome.placement_comparison() is None
