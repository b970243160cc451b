from pathlib import Path

import click

from rigtune.app.cli.options import json_option
from rigtune.app.cli.output import Output
from rigtune.engine.errors import InputError, suggestion


@click.command("export")
@click.argument("profile", type=click.Path(path_type=Path))
@click.option("--format", "format_name", default="profile", show_default=True, metavar="NAME", help="What to write.")
@click.option("--out", type=click.Path(path_type=Path), help="Write to this file, not to standard output.")
@json_option
@click.pass_obj
def command(output: Output, profile: Path, format_name: str, out: Path | None) -> None:
    """Check a profile and write it out."""
    from rigtune.engine.export import FORMATS
    from rigtune.engine.files import write_text
    from rigtune.engine.tuning.profile import read_profile

    if format_name not in FORMATS:
        raise InputError(f"There is no format {format_name!r}. {suggestion(format_name, FORMATS)}")
    text = FORMATS[format_name](read_profile(profile))
    if out:
        write_text(out, text)
    output.result({"text": text, "path": out and str(out)}, lambda: print("" if out else text, end=""))
