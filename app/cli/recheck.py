from pathlib import Path

import click
import msgspec

from rigtune.app.cli.options import Number, json_option
from rigtune.app.cli.output import Output, print_table, printable
from rigtune.engine.base.errors import InputError


@click.command("recheck")
@click.argument("profile", type=click.Path(path_type=Path), required=False)
@click.option("--run", type=Number(1), metavar="RUN", help="Check a run of the history instead.")
@click.option("--llama-dir", type=click.Path(exists=True, path_type=Path), help="Where the new llama-server is.")
@click.option("-r", "--repeats", type=Number(2, 100), default=5, show_default=True, help="Fresh loads to measure.")
@click.option("--wait", is_flag=True, help="Wait until no other process uses the model or the CPUs.")
@json_option
@click.pass_obj
def command(
    output: Output, profile: Path | None, run: int | None, llama_dir: Path | None, repeats: int, wait: bool
) -> None:
    """After an update, tell whether a profile runs slower than its record."""
    from rigtune.app.cli.results.tuning import RecheckResult
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.model.sources import find_model
    from rigtune.engine.tuning.exclusion import sole_tuner
    from rigtune.engine.tuning.recheck import recheck
    from rigtune.engine.tuning.store.history import History
    from rigtune.engine.tuning.store.profile import read_profile

    if (profile is None) == (run is None):
        raise click.UsageError("Give either a PROFILE or --run.")
    source = read_profile(profile) if profile else History().run(run or 0).profile
    if not source:
        raise InputError(f"Run {run} has no result yet. Go on with rigtune tune --resume {run}.")
    if not source.model:
        raise InputError("The profile names no model. Give one that rigtune tune wrote.")
    model = find_model(source.model.path, output.report)
    with sole_tuner(read_topology(), wait, output.report):
        found = recheck(source, model, llama_dir, repeats, wait, output.report)

    def show() -> None:
        print(printable(found.headline()))
        print_table(
            [
                ("Synthetic model" if model.synthetic else "", "Build", "Prompt tokens/s", "Decode tokens/s"),
                (
                    "Record",
                    found.recorded_build,
                    f"{found.recorded_prompt_tps:.1f}",
                    f"{found.recorded_decode_tps:.1f}",
                ),
                ("Now", found.build, f"{found.prompt_tps:.1f}", f"{found.decode_tps:.1f}"),
            ]
        )
        if found.marks:
            print(printable(f"Some runs may be distorted: {found.marks[-1]}."))

    output.result(RecheckResult(**msgspec.structs.asdict(found), synthetic=model.synthetic), show)
