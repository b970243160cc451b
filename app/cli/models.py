from typing import TYPE_CHECKING

import click

from rigtune.app.cli.options import json_option, setting_options
from rigtune.app.cli.output import Output, print_table, printable
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes

if TYPE_CHECKING:
    from rigtune.app.cli.results.library import ModelsResult
    from rigtune.engine.library.entries import Entry


@click.command("models")
@click.option("--dir", "folders", multiple=True, metavar="DIR", help="Search this folder too. May be repeated.")
@click.option("--add", "added", multiple=True, metavar="DIR", help="Search this folder, now and from now on.")
@click.option("--forget", "forgotten", multiple=True, metavar="DIR", help="Stop searching a folder that was added.")
@setting_options("context")
@click.option("--measure", is_flag=True, help="First measure the rates of this machine that predictions lack.")
@json_option
@click.pass_obj
def command(
    output: Output,
    folders: tuple[str, ...],
    added: tuple[str, ...],
    forgotten: tuple[str, ...],
    context: int | None,
    measure: bool,
) -> None:
    """List the models on this machine, with how each fits and its measured or predicted speed."""
    context = Settings(context=context).context
    from rigtune.app.cli.results.library import ModelsResult
    from rigtune.engine.library.assessing import Assessor
    from rigtune.engine.library.places import change_remembered, existing_folder, places
    from rigtune.engine.library.scan import grouped_entries, scan
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.model.layouts import LAYOUTS
    from rigtune.engine.model.unfinished import unfinished_downloads
    from rigtune.engine.tuning.prediction.rates.known import remembered_rates
    from rigtune.engine.tuning.prediction.rates.learning import completed, with_cards_measured

    more_folders = [existing_folder(name) for name in folders]
    if added or forgotten:
        change_remembered(list(added), list(forgotten))
    searched = places(more_folders)
    scanned = scan(searched, output.report)
    summaries = [each.summary for each in scanned if each.summary]
    in_use = {name for summary in summaries if summary.demand for name in summary.demand.main_types()}
    types = sorted(in_use & LAYOUTS.keys())
    rates = remembered_rates(read_topology(), output.report)
    if measure:
        rates = with_cards_measured(completed(rates, types, output.report), output.report)
    cards = [card.name for card in rates.cards if not card.is_measured]
    result = ModelsResult(
        models=grouped_entries(scanned, Assessor(rates, context, summaries, output.report)),
        places=searched,
        unfinished=[note.transfer for note in unfinished_downloads()],
        bytes_per_second=rates.ceiling_bytes_per_second if rates.are_known else None,
        disturbed=rates.are_disturbed(types),
        unmeasured=[name for name in types if name not in rates.products] + cards,
    )
    output.result(result, lambda: _show(result))


def _show(result: "ModelsResult") -> None:
    if result.models:
        show_entries(result.models)
    else:
        print("No model was found in:", *(f"  {printable(place.folder)}" for place in result.places), sep="\n")
        print("Add a folder with rigtune models --add DIR, or search with rigtune hub WORDS.")
    if result.disturbed:
        print("The machine was busy when measured, so estimates may be far too low. Use --measure when it is idle.")
    for transfer in result.unfinished:
        print(printable(f"Unfinished, at {transfer.share:.0%}. To resume: rigtune download {transfer.name}"))


def show_entries(entries: list["Entry"]) -> None:
    readable = [entry for entry in entries if not entry.error]
    rows = [("Model", "Quant", "Size", "Fit", "Decode tokens/s", "", "Path")]
    for before, entry in zip([None, *readable], readable, strict=False):
        name = "" if before and before.model == entry.model else entry.model
        size = format_bytes(entry.tensor_bytes or 0)
        rows.append((name, entry.quant, size, _fit(entry), _speed(entry), _remarks(entry), entry.path))
    if readable:
        print_table(rows)
    for entry in entries:
        if entry.error:
            print(printable(f"! {entry.error}"))
    reasons = (entry.prediction.unavailable for entry in readable if entry.prediction)
    for reason in dict.fromkeys(filter(None, reasons)):
        print(reason)


def _fit(entry: "Entry") -> str:
    if entry.fits:
        return "fits"
    return f"{format_bytes(entry.prediction.memory.short_bytes)} short" if entry.prediction else "too large"


def _speed(entry: "Entry") -> str:
    if not entry.decode_tps:
        return "unavailable"
    if not entry.fits and not entry.measured:
        return ""  # the disk would set the pace
    return f"{entry.decode_tps:.1f} {'measured' if entry.measured else 'estimated'}"


def _remarks(entry: "Entry") -> str:
    remarks = {
        "tuned": entry.tuned,
        "llama.cpp only": entry.unsupported_reason,
        "synthetic": entry.synthetic,
        "downloaded": entry.local_path,
    }
    return ", ".join(remark for remark, holds in remarks.items() if holds)
