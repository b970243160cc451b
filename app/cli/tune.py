from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from rigtune.app.cli.options import (
    Duration,
    Number,
    all_settings,
    given,
    json_option,
    model_argument,
    unlock_option,
    workload_options,
)
from rigtune.app.cli.output import Output, print_table, printable
from rigtune.engine.base.errors import INTERRUPTED_STATUS, InputError, RigtuneError
from rigtune.engine.base.events import Event, Notice
from rigtune.engine.base.settings import DECLARATIONS
from rigtune.engine.base.units import format_bytes

if TYPE_CHECKING:
    from rigtune.engine.tuning.results import TuningPlan
    from rigtune.engine.tuning.search.space import Config
    from rigtune.engine.tuning.store.history import Run
    from rigtune.engine.tuning.tuner import Tuned

_LATEST = 0
_FREE_WITH_A_RUN = ("budget", "soak", "out", "plan", "wait", "unlock", "resume", "rerun", "json")


@click.command("tune")
@model_argument
@click.option("--backend", type=click.Choice(["embedded", "llama.cpp", "both"]), help="Default: llama.cpp with --from.")
@click.option("--from", "pasted", metavar="COMMAND", help="The llama-server command to beat; - reads standard input.")
@click.option(
    "--llama-dir",
    "llama_dirs",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Where llama-server is. Repeat it to rank builds; the first is the baseline's.",
)
@click.option("--workload", metavar="chat|agent|long|FILE", help="What to tune for. FILE holds a chat request a line.")
@click.option("--goal", type=click.Choice(["request", "decode", "prompt"]), default="request", help="What to speed up.")
@click.option("--budget", type=Duration(), help="The most time to take. Default: as the first load suggests.")
@click.option("--soak", type=Duration(off=True), help="Heat the winner this long, or off. Default: if DIMMs throttle.")
@click.option("--pin", "pins", multiple=True, metavar="NAME[=VALUE]", help="Hold a setting fixed.")
@click.option("--try", "tries", multiple=True, metavar="NAME=A,B", help="Try these values too.")
@click.option("--grid", is_flag=True, help="Try every combination, as far as the budget goes.")
@click.option("--plan", is_flag=True, help="Show what would be tried, and stop.")
@click.option("--wait", is_flag=True, help="Wait until no other process uses the model or the CPUs.")
@click.option(
    "--resume",
    type=Number(0),
    is_flag=False,
    flag_value=_LATEST,
    metavar="[RUN]",
    help="Go on with a run.",
)
@click.option("--rerun", type=Number(1), metavar="RUN", help="Repeat a run of the history afresh.")
@click.option("--out", type=click.Path(path_type=Path), help="Write the profile here, not where run looks for it.")
@click.option("--sbatch", is_flag=True, help="Print a SLURM job that tunes so, or write it to --out.")
@click.option("--partition", help="For --sbatch.")
@click.option("--account", help="For --sbatch.")
@click.option("--reservation", help="For --sbatch.")
@click.option("--module", "modules", multiple=True, help="For --sbatch: a module to load.")
@click.option("--slurm", multiple=True, metavar="OPTION", help="For --sbatch: any other, such as cpus-per-task=32.")
@all_settings
@workload_options(fewest_tokens=1)
@unlock_option
@json_option
@click.pass_obj
def command(
    output: Output,
    goal: Any,
    budget: float | None,
    soak: float | None,
    plan: bool,
    wait: bool,
    unlock: bool,
    resume: int | None,
    rerun: int | None,
    out: Path | None,
    **flags: Any,
) -> None:
    """Find the fastest settings and write a profile. Settings given here are the baseline to beat."""
    from rigtune.app.cli.results.tuning import PlanResult, SlurmJobResult, TuneResult
    from rigtune.app.cli.tune_request import Asked, request_of
    from rigtune.engine.base.files import write_text
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.model.sources import find_model
    from rigtune.engine.telemetry.bandwidth.measurement import known_or_measured_total
    from rigtune.engine.tuning.exclusion import sole_tuner
    from rigtune.engine.tuning.tuner import plan_of, tune

    context = click.get_current_context()
    typed = [
        name for name in context.params if context.get_parameter_source(name) != click.core.ParameterSource.DEFAULT
    ]
    if flags["sbatch"]:
        from rigtune.app.cli.tune_job import job_text

        text = job_text(context, typed, output.report)
        if out:
            write_text(out, text)
        output.result(SlurmJobResult(text), lambda: print("" if out else text, end=""))
        return
    of_jobs = [flags.pop(name) for name in ("sbatch", "partition", "account", "reservation", "modules", "slurm")]
    if any(of_jobs):
        raise click.UsageError("--partition, --account, --reservation, --module and --slurm need --sbatch.")
    run = None
    if resume is not None or rerun:
        if set(typed) - set(_FREE_WITH_A_RUN) or (rerun and resume is not None):
            raise click.UsageError("--resume and --rerun each take the model and settings from the run.")
        run = _earlier_run(resume or rerun, must_resume=not rerun)
        assert run.setup
        model = find_model(run.setup.model.path, output.report)
        request = run.setup.request
    else:
        settings = given({name: flags.pop(name) for name in DECLARATIONS})
        lengths = {name: flags.pop(name) for name in ("prompt_tokens", "decode_tokens", "depth")}
        lengths = {name: length for name, length in lengths.items() if name in typed}
        model, request = request_of(Asked(settings=settings, lengths=lengths, **flags), output.report)
        request.goal = goal
    changes = {"budget_seconds": budget, "soak_seconds": soak, "out": out and str(out.absolute())}
    request = msgspec.structs.replace(request, **{name: value for name, value in changes.items() if value is not None})
    if plan:
        planned = plan_of(model, request, output.report)
        output.result(PlanResult(**msgspec.structs.asdict(planned)), lambda: _show_plan(planned))
        return

    with sole_tuner(read_topology(), wait, output.report):
        tuned = tune(
            model,
            request,
            _Commentary(output),
            None if rerun else run,
            wait,
            unlock,
            lambda topology: known_or_measured_total(topology, output.report),
        )
    assert tuned.profile.measurements
    if tuned.save_error:
        kept = f" The result is in the history: rigtune export --run {tuned.run}" if tuned.run else ""
        output.report(Notice(tuned.save_error + kept))
    result = TuneResult(
        **msgspec.structs.asdict(tuned.profile.measurements),
        profile=tuned.profile,
        profile_path=str(tuned.saved_at) if tuned.saved_at else None,
        profile_error=tuned.save_error,
        run=tuned.run,
        synthetic=model.synthetic,
    )
    output.result(result, lambda: _show(tuned))
    if tuned.interrupted:
        raise click.exceptions.Exit(INTERRUPTED_STATUS)
    if tuned.save_error:
        raise click.exceptions.Exit(RigtuneError.exit_status)


def _earlier_run(number: int | None, must_resume: bool) -> "Run":
    """Without a number, the latest that is unfinished."""
    from rigtune.engine.tuning.store.history import History

    run = History().run(number) if number else next((run for run in History().runs() if run.can_resume), None)
    if not run or not run.setup or (must_resume and not run.can_resume):
        state = f"Run {run.id} is {run.state}" if run else "No run is unfinished"
        raise InputError(f"{state}, so there is nothing to go on with. See rigtune history.")
    return run


class _Commentary:
    """Passes events on, and gives a person a line for each trial."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._settings: list[Config] = []

    def __call__(self, event: Event) -> None:
        from rigtune.engine.tuning.results import TrialEnded, TuningPlan

        self._output.report(event)
        if isinstance(event, TuningPlan):
            self._output.say(event.describe())
        elif isinstance(event, TrialEnded):
            trial = event.trial
            self._settings.append(trial.settings)
            speeds = ""
            if trial.decode_tps:
                speeds = f"prompt {trial.prompt_tps:7.1f}  decode {trial.decode_tps:6.1f} tokens/s"
            stage = "replayed" if event.replayed else trial.stage
            self._output.say(f"{len(self._settings):3} {stage:<15} {speeds:38}  {trial.describe(self._settings[0])}")


def _show_plan(plan: "TuningPlan") -> None:
    from rigtune.app.cli.layout_picture import layout_lines

    print(printable(plan.describe()))
    if plan.layout:
        print("", *layout_lines("The baseline's layers", plan.layout), sep="\n")


def _show(tuned: "Tuned") -> None:
    from rigtune.app.cli.layout_picture import outcome_lines
    from rigtune.engine.export.shell import command_line
    from rigtune.engine.tuning.store.profile import profile_text

    profile = tuned.profile
    outcome = profile.measurements
    assert outcome
    print(printable(outcome.headline()))
    rows = []
    for name, trial in outcome.contenders():
        memory = format_bytes(trial.memory_bytes) if trial.memory_bytes else ""
        rows.append((name, trial.backend, f"{trial.prompt_tps:.1f}", f"{trial.decode_tps:.1f}", memory))
    label = "Synthetic model" if profile.model and profile.model.synthetic else ""
    print_table([(label, "Engine", "Prompt tokens/s", "Decode tokens/s", "Memory"), *rows])
    for title, table in outcome.tables():
        print(f"\n{title}:")
        print_table(table)
    if outcome.tables():
        print()
    for line in outcome_lines(outcome):
        print(line)
    lines = outcome.remarks()
    lines += [f"{rank.build} is {rank.program}." for rank in outcome.ranking if rank.program]
    if profile.llama:
        lines.append(f"Command: {command_line(profile)}")
    if profile.evict:
        lines.append("Its speed depends on an eviction and a warm-up, which export --format sh includes.")
    if tuned.saved_at:
        lines.append(f"Profile: {tuned.saved_at}")
    if tuned.run and outcome.verdict == "provisional":
        lines.append(f"To go on: rigtune tune --resume {tuned.run}")
    if not (tuned.saved_at or tuned.run):
        lines.append("Nothing could be saved. To keep these settings, copy the rest into a file for --profile:")
        lines += profile_text(msgspec.structs.replace(profile, measurements=None)).split("\n")
    print(*map(printable, lines), sep="\n")
