from pathlib import Path

import click

from rigtune.app.cli.options import json_option, unlock_option
from rigtune.app.cli.output import Output, print_table, printable


@click.command("check")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the report to this file.")
@unlock_option
@json_option
@click.pass_obj
def command(output: Output, out: Path | None, unlock: bool) -> None:
    """Test the engine, the GPUs, the counters and the sensors of this machine, and write a report for a bug."""
    from rigtune.app.cli.results.machine import CheckResult
    from rigtune.engine.base.files import data_directory, write_text
    from rigtune.engine.checking.self_test import SelfTest
    from rigtune.engine.checking.verdicts import summary_of
    from rigtune.engine.machine.topology import read_topology

    path = out or data_directory() / "check.txt"
    test = SelfTest(read_topology(), output.report)
    try:
        test.run(unlock)
    finally:  # what was found before a failure or an interrupt is what a bug needs most
        if test.checks:
            write_text(path, test.text())

    def show() -> None:
        print_table([(check.status, check.title, check.evidence) for check in test.checks])
        print(printable(f"\n{summary_of(test.checks)} The report is {path}."))

    output.result(CheckResult(checks=test.checks, summary=summary_of(test.checks), report=str(path)), show)
    if any(check.status == "failed" for check in test.checks):
        raise click.exceptions.Exit(1)
