from pathlib import Path

import click

from rigtune.app.cli.options import Number, json_option
from rigtune.app.cli.output import Output
from rigtune.engine.base.errors import InputError, suggestion

_NAMES = "profile, sh, systemd, llama-swap, llama-preset, ollama, sbatch, json, csv, markdown or html."


@click.command("export")
@click.argument("profile", type=click.Path(path_type=Path), required=False)
@click.option("--run", type=Number(1), metavar="RUN", help="Export a run of the history instead.")
@click.option("--format", "format_name", default="profile", metavar="NAME", help=_NAMES)
@click.option("--out", type=click.Path(path_type=Path), help="Write to this file, not to standard output.")
@json_option
@click.pass_obj
def command(output: Output, profile: Path | None, run: int | None, format_name: str, out: Path | None) -> None:
    """Write a profile as a launcher, a config or a report."""
    from rigtune.app.cli.results.tuning import ExportResult
    from rigtune.engine.base.files import write_text
    from rigtune.engine.export import FORMATS
    from rigtune.engine.tuning.store.history import History
    from rigtune.engine.tuning.store.profile import read_profile

    if (profile is None) == (run is None):
        raise click.UsageError("Give either a PROFILE or --run.")
    if format_name not in FORMATS:
        raise InputError(f"There is no format {format_name!r}. {suggestion(format_name, FORMATS)}")
    source = read_profile(profile) if profile else History().run(run or 0).profile
    if not source:
        raise InputError(f"Run {run} has no result yet. Go on with rigtune tune --resume {run}.")
    text = FORMATS[format_name][0](source)
    if out:
        if profile and format_name != "profile" and out.exists() and out.samefile(profile):
            raise InputError(f"{out} is the profile itself. Give --out another file.")
        write_text(out, text)
    result = ExportResult(text=text, path=str(out) if out else None)
    output.result(result, lambda: print("" if out else text, end=""))
