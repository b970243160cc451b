"""Speed by build, from the runs and rechecks of the history."""

from collections.abc import Iterator

from rigtune.engine.tuning.findings import BuildPoint, BuildSeries
from rigtune.engine.tuning.store.history import KeptRecheck, Run, Setup


def speed_by_build(runs: list[Run], rechecks: list[KeptRecheck]) -> list[BuildSeries]:
    """The series that was measured last comes first."""
    points = [(run.setup, point) for run in reversed(runs) if run.setup for point in _points_of(run)]
    points += [(kept.setup, _point_of(kept)) for kept in rechecks]
    series: dict[tuple[object, ...], BuildSeries] = {}
    for setup, point in sorted(points, key=lambda pair: pair[1].measured_at):
        request = setup.request
        sequence_count = max(request.sequence_count, request.workload.clients)
        key = (setup.model.fingerprint, setup.machine.fingerprint, request.workload, sequence_count)
        series[key] = series.pop(key, _series_of(setup))
        series[key].points.append(point)
    return list(reversed(series.values()))


def _series_of(setup: Setup) -> BuildSeries:
    return BuildSeries(
        model=setup.model.name,
        synthetic=setup.model.synthetic,
        machine=setup.machine.description,
        workload=setup.request.workload,
        points=[],
    )


def _points_of(run: Run) -> Iterator[BuildPoint]:
    """Only confirmed speeds, since the best of a search looks faster than it is."""
    outcome = run.profile.measurements if run.profile else None
    if not (run.profile and outcome) or outcome.verdict == "provisional":
        return
    speeds = [(rank.build, rank.prompt_tps, rank.decode_tps) for rank in outcome.ranking]
    best = outcome.best
    if not speeds and best.prompt_tps and best.decode_tps:
        speeds = [(_build_of(run), best.prompt_tps, best.decode_tps)]
    for build, prompt_tps, decode_tps in speeds:
        yield BuildPoint(
            build=build,
            measured_at=run.started_at,
            source="tune",
            run=run.id,
            prompt_tps=prompt_tps,
            decode_tps=decode_tps,
        )


def _build_of(run: Run) -> str:
    assert run.setup and run.profile
    had_one_build = run.setup.request.backend != "both" and not run.setup.request.further_builds
    return run.setup.build if had_one_build else run.profile.tuned_build


def _point_of(kept: KeptRecheck) -> BuildPoint:
    return BuildPoint(
        build=kept.recheck.build,
        measured_at=kept.measured_at,
        source="recheck",
        prompt_tps=kept.recheck.prompt_tps,
        decode_tps=kept.recheck.decode_tps,
    )
