import shutil
import textwrap
from pathlib import Path

import click
import msgspec

from rigtune.app.cli.options import json_option, pid_option, sysroot_option, unlock_option
from rigtune.app.cli.output import Output, printable


@click.command("doctor")
@pid_option
@sysroot_option
@click.option("--snapshot", type=click.Path(path_type=Path), help="Save the machine to this file, for a bug report.")
@unlock_option
@json_option
@click.pass_obj
def command(output: Output, pid: int | None, sysroot: Path, snapshot: Path | None, unlock: bool) -> None:
    """List what slows this machine or a process, worst first, with remedies. Changes nothing."""
    from rigtune.app.cli.results.machine import DoctorResult
    from rigtune.engine.base.files import write_text
    from rigtune.engine.telemetry.doctor.examination import diagnose, take_survey
    from rigtune.engine.telemetry.doctor.snapshot import snapshot_text

    survey = take_survey(sysroot, pid, unlock, output.report)
    diagnosis = diagnose(survey)
    if snapshot:
        write_text(snapshot, snapshot_text(survey))

    def say(text: str, indent: str = "") -> None:
        wrapper = textwrap.TextWrapper(
            width=shutil.get_terminal_size((120, 0)).columns - 1,
            initial_indent=indent,
            subsequent_indent=indent + "  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        print(wrapper.fill(printable(text)))

    def show() -> None:
        say(survey.topology.describe() + (" Replayed from a capture." if survey.replayed else ""))
        print(f"\n{diagnosis.describe()}")
        for finding in diagnosis.findings:
            print(f"\n{finding.severity.upper()}: {finding.title}")
            say(finding.evidence, "  ")
            print(printable(f"  Remedy: {finding.remedy}"))  # unwrapped, so that its command can be copied
        for heading, notes in (
            ("In order", [f"{passed.title}: {passed.evidence}" for passed in diagnosis.passed]),
            ("Not checked", [f"{skipped.title}: {skipped.reason}" for skipped in diagnosis.unchecked]),
            ("Snapshot", [f"Saved as {snapshot}."] if snapshot else []),
        ):
            if notes:
                print(f"\n{heading}")
            for note in notes:
                say(note, "  ")

    result = DoctorResult(
        **msgspec.structs.asdict(diagnosis),
        summary=diagnosis.describe(),
        topology=survey.topology,
        observed=survey.observed,
        replayed=survey.replayed,
    )
    output.result(result, show)
