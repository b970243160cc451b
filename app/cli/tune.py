from pathlib import Path

import click
import msgspec

from rigtune.app.cli.options import Duration, all_settings, json_option, model_argument, workload_options
from rigtune.app.cli.output import Output, print_table, printable
from rigtune.engine.errors import INTERRUPTED_STATUS
from rigtune.engine.events import Event
from rigtune.engine.units import format_bytes


@click.command("tune")
@model_argument
@click.option(
    "--backend", type=click.Choice(["embedded"]), default="embedded", expose_value=False, help="What to tune."
)
@click.option("--budget", default="5m", show_default=True, type=Duration(), help="The most time to take.")
@click.option("--out", type=click.Path(path_type=Path), help="Write the profile here, not where run looks for it.")
@all_settings
@workload_options(fewest_tokens=1)
@json_option
@click.pass_obj
def command(
    output: Output,
    model: str | None,
    budget: float,
    out: Path | None,
    profile: Path | None,
    prompt_tokens: int,
    decode_tokens: int,
    depth: int,
    **flags: str | None,
) -> None:
    """Find the fastest settings and write a profile. Settings given here are the baseline to beat."""
    from rigtune.app.cli.choice import choose
    from rigtune.engine.runtime.figures import Workload
    from rigtune.engine.tuning.results import Trial, TrialEnded, TuningPlan, describe_changes
    from rigtune.engine.tuning.tuner import tune

    trials: list[Trial] = []

    def report(event: Event) -> None:
        output.report(event)
        if isinstance(event, TuningPlan):
            output.say(event.describe())
        elif isinstance(event, TrialEnded):
            trials.append(trial := event.trial)
            found = trial.error or f"prompt {trial.prompt_tps:7.1f}  decode {trial.decode_tps:6.1f} tokens/s"
            output.say(
                f"{len(trials):3} {trial.stage:<10} {found}  {describe_changes(trials[0].settings, trial.settings)}"
            )

    choice = choose(model, profile, flags, output.report)
    tuned = tune(choice.model, choice.settings, Workload(prompt_tokens, decode_tokens, depth), budget, out, report)
    outcome = tuned.profile.measurements
    assert outcome

    def show() -> None:
        print(outcome.headline())
        rows = [
            (name, f"{t.prompt_tps:.1f}", f"{t.decode_tps:.1f}", format_bytes(t.memory_bytes) if t.memory_bytes else "")
            for name, t in outcome.contenders()
        ]
        label = "Synthetic model" if choice.model.synthetic else "Embedded engine"
        print_table([(label, "Prompt tokens/s", "Decode tokens/s", "Memory"), *rows])
        if tuned.saved_at:
            print(printable(f"Profile: {tuned.saved_at}"))

    values = {"profile": tuned.profile, "profile_path": tuned.saved_at and str(tuned.saved_at)}
    output.result(msgspec.structs.asdict(outcome) | values | {"synthetic": choice.model.synthetic}, show)
    if tuned.interrupted:
        raise click.exceptions.Exit(INTERRUPTED_STATUS)
