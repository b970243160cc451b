from pathlib import Path
from typing import cast

import click

from rigtune.app.cli.options import Number, json_option
from rigtune.app.cli.output import JsonOutput, Output, print_table, printable

_RUN = Number(1)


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
    if isinstance(output, JsonOutput) and not compare and not no_trials:
        encoded = cast(list[history.Run], kept.runs_as_json())  # they are only written out
        output.result(HistoryResult(runs=encoded, warning=None), show=lambda: None)
        return
    runs = list(map(kept.run, compare)) if compare else kept.runs()
    warning, facts = history.compare(*runs) if compare else ("", [])

    def show() -> None:
        if warning:
            print(printable(warning))
        if runs:
            print_table(facts or [history.COLUMNS, *(run.row() for run in runs)])
        else:
            print("No run is recorded. Start one with rigtune tune.")

    output.result(HistoryResult(runs=runs, warning=warning or None), show)
