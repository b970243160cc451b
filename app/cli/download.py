import click

from rigtune.app.cli.options import json_option
from rigtune.app.cli.output import Output, printable
from rigtune.engine.base.errors import InputError


@click.command("download")
@click.argument("name", metavar="hf:OWNER/REPO/FILE")
@click.option("--discard", is_flag=True, help="Remove what an unfinished download has fetched.")
@json_option
@click.pass_obj
def command(output: Output, name: str, discard: bool) -> None:
    """Fetch a model with all its shards. If it is stopped, the same command resumes it."""
    from rigtune.app.cli.results.library import DownloadResult
    from rigtune.engine.model.file import shard_names
    from rigtune.engine.model.sources import find_model
    from rigtune.engine.model.unfinished import unfinished_downloads

    name = f"hf:{name.removeprefix('hf:')}"
    if not discard:
        path = str(find_model(name, output.report, watch=output.report).paths[0])
        output.result(DownloadResult(path), lambda: print(printable(path)))
        return
    notes = [note for note in unfinished_downloads() if note.name in shard_names(name)]
    if not notes:
        raise InputError(f"{name} is not an unfinished download. rigtune models lists those.")
    notes[0].discard()
    output.result(DownloadResult(None), lambda: output.say("Discarded."))
