from pathlib import Path
from typing import TYPE_CHECKING

import click

from rigtune.app.cli.options import Number, json_option
from rigtune.app.cli.output import JsonOutput, Output, print_table, printable

if TYPE_CHECKING:
    from rigtune.engine.tuning.findings import BuildSeries

_RUN = Number(1)
_BAR_WIDTH = 16


@click.command("history")
@click.option("--compare", type=(_RUN, _RUN), metavar="RUN RUN", help="Show two runs side by side.")
@click.option("--note", type=(_RUN, str), metavar="RUN TEXT", help="Write a note on a run.")
@click.option("--delete", type=_RUN, metavar="RUN", help="Hide a run.")
@click.option("--restore", type=_RUN, metavar="RUN", help="Undo a --delete.")
@click.option("--import", "imported", type=click.Path(path_type=Path), help="Add the run that wrote this profile.")
@click.option("--no-trials", is_flag=True, help="Leave each run's trials out of the listing that --json prints.")
@json_option
@click.pass_obj
def command(
    output: Output,
    compare: tuple[int, int] | None,
    note: tuple[int, str] | None,
    delete: int | None,
    restore: int | None,
    imported: Path | None,
    no_trials: bool,
) -> None:
    """List tuning runs. tune --resume, tune --rerun and export --run take their numbers."""
    from rigtune.app.cli.results.tuning import HistoryResult
    from rigtune.engine.tuning.store import history
    from rigtune.engine.tuning.store.builds import speed_by_build
    from rigtune.engine.tuning.store.profile import read_profile

    kept = history.History()
    if imported:
        kept.adopt(read_profile(imported), f"Imported from {imported.name}".encode(errors="replace").decode())
    if note:
        kept.change(note[0], note=note[1].encode(errors="replace").decode())
    if delete:
        kept.change(delete, deleted=True)
    if restore:
        kept.change(restore, deleted=False)
    if compare:
        runs = list(map(kept.run, compare))
    elif isinstance(output, JsonOutput) and not no_trials:
        runs = kept.runs_to_encode()
    else:
        runs = kept.runs()
    builds = [] if compare else speed_by_build(runs, kept.rechecks())
    warning, facts = history.compare(*runs) if compare else ("", [])

    def show() -> None:
        if warning:
            print(printable(warning))
        if runs:
            print_table(facts or [history.COLUMNS, *(run.row() for run in runs)])
        else:
            print("No run is recorded. Start one with rigtune tune.")
        for series in builds:
            if len({point.build for point in series.points}) > 1:
                _chart(series)

    output.result(HistoryResult(runs=runs, warning=warning or None, builds=builds), show)


def _chart(series: "BuildSeries") -> None:
    """The latest speeds of each build."""
    points = {point.build: point for point in series.points}.values()
    fastest_prompt_tps = max(point.prompt_tps for point in points)
    fastest_decode_tps = max(point.decode_tps for point in points)

    def bar(tps: float, fastest_tps: float) -> str:
        return f"{'#' * round(_BAR_WIDTH * tps / fastest_tps):{_BAR_WIDTH}} {tps:.1f}"

    rows = [("Build", "Date", "Prompt tokens/s", "Decode tokens/s")]
    for point in points:
        bars = (bar(point.prompt_tps, fastest_prompt_tps), bar(point.decode_tps, fastest_decode_tps))
        rows.append((point.build, point.measured_at[:10], *bars))
    model = f"{series.model} (synthetic)" if series.synthetic else series.model
    print()
    print(printable(f"Speed by build: {model}, {series.workload.describe()}, on {series.machine}"))
    print_table(rows)
