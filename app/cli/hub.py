import re

import click

from rigtune.app.cli.models import show_entries
from rigtune.app.cli.options import json_option, setting_options
from rigtune.app.cli.output import Output, print_table
from rigtune.engine.base.settings import Settings


@click.command("hub")
@click.argument("words", nargs=-1, required=True)
@setting_options("context")
@json_option
@click.pass_obj
def command(output: Output, words: tuple[str, ...], context: int | None) -> None:
    """Search Hugging Face. Given OWNER/REPO, predict each of its quants before any download."""
    context = Settings(context=context).context
    from rigtune.app.cli.results.library import HubResult
    from rigtune.engine.library.assessing import Assessor
    from rigtune.engine.library.hub_search import quants_of, search
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.tuning.prediction.rates.known import remembered_rates

    query = " ".join(words).strip()
    if named := re.fullmatch(r"(?:hf:|https://huggingface\.co/)?([\w.-]+/[\w.-]+)(/.*)?", query):
        assessor = Assessor(remembered_rates(read_topology(), output.report), context, [], output.report)
        entries = quants_of(named[1], assessor, output.report)
        output.result(HubResult(models=entries), lambda: show_entries(entries))
        return
    repositories = search(query)

    def show() -> None:
        if not repositories:
            print("No repository of GGUF files matches. Try fewer words.")
            return
        rows = [(each.name, each.downloads or "", "gated" if each.gated else "") for each in repositories]
        print_table([("Repository", "Downloads", ""), *rows])
        print("\nTo see how the quants of one would run here: rigtune hub OWNER/REPO")

    output.result(HubResult(repositories=repositories), show)
