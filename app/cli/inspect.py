import click
import msgspec

from rigtune.app.cli.options import json_option, model_argument
from rigtune.app.cli.output import Output, print_table


@click.command("inspect")
@model_argument
@json_option
@click.pass_obj
def command(output: Output, model: str | None) -> None:
    """Describe any GGUF model from its header."""
    from rigtune.app.cli.results.model import InspectResult
    from rigtune.engine.measuring.description import describe
    from rigtune.engine.model.sources import find_model

    description = describe(find_model(model, output.report))
    output.result(InspectResult(**msgspec.structs.asdict(description)), lambda: print_table(description.rows()))
