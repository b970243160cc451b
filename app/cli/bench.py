from pathlib import Path

import click
import msgspec

from rigtune.app.cli.options import Number, all_settings, given, json_option, model_argument, workload_options
from rigtune.app.cli.output import Output, print_table
from rigtune.engine.base.declarations import flag_of, text_of
from rigtune.engine.base.settings import DECLARATIONS
from rigtune.engine.base.units import format_bytes
from rigtune.engine.measuring.speeds import Speeds, Workload


@click.command("bench")
@model_argument
@all_settings
@workload_options(fewest_tokens=0)
@click.option("-r", "--repeats", type=Number(1, 1000), default=3, metavar="N", help="Runs of each test.")
@click.option("--breakdown", is_flag=True, help="Show time and bytes per operation, and time spent at barriers.")
@json_option
@click.pass_obj
def command(
    output: Output,
    model: str | None,
    profile: Path | None,
    prompt_tokens: int,
    decode_tokens: int,
    depth: int,
    repeats: int,
    breakdown: bool,
    **flags: str | None,
) -> None:
    """Measure prompt and decode speed with given settings."""
    if not prompt_tokens and not decode_tokens:
        raise click.UsageError("-p and -n are both 0, so there is nothing to measure.")
    from rigtune.app.cli.choice import choose
    from rigtune.engine.architectures import build_plan
    from rigtune.engine.runtime.memory.footprint import with_room_for

    choice = choose(model, profile, flags, output.report, any_backend=True)
    asked = {"prompt_tokens": prompt_tokens, "decode_tokens": decode_tokens, "depth": depth}
    tuned, source = choice.profile.measurements, click.get_current_context().get_parameter_source
    typed = {name: count for name, count in asked.items() if source(name) != click.core.ParameterSource.DEFAULT}
    workload = msgspec.structs.replace(tuned.workload if tuned else Workload(), **typed)
    comparable = tuned and tuned.workload == workload and not given(flags)
    then = (
        [("When tuned", f"prompt {tuned.best.prompt_tps or 0:.1f}, decode {tuned.best.decode_tps or 0:.1f} tokens/s")]
        if tuned and comparable
        else []
    )
    if choice.profile.backend == "llama.cpp":
        if breakdown or not (workload.prompt_tokens and workload.decode_tokens):
            raise click.UsageError("A llama.cpp profile is measured on both tests, and has no --breakdown.")
        from rigtune.engine.tuning.recheck import recheck

        trial = recheck(choice.profile, choice.model, workload, repeats, output.report)
        rows = [("Model", choice.model.name), ("Engine", "llama.cpp")]
        rows += [*_speed_rows(Speeds(trial.prompt_runs, trial.decode_runs), workload), *then]
        rows += [("Placement", "; ".join([trial.observed_placement or "", *trial.marks]))]
        more = {"placement": {"observed": trial.observed_placement}, "workload": workload}
        output.result(msgspec.structs.asdict(trial) | more, lambda: print_table(rows))
        return
    settings = with_room_for(workload.context, build_plan(choice.model), choice.settings)

    from rigtune.engine.expert_cache.rates import RateMeter
    from rigtune.engine.kernels.codegen.target import TARGET
    from rigtune.engine.measuring.bench import Bench
    from rigtune.engine.measuring.evidence import gather_evidence
    from rigtune.engine.measuring.live_rates import reporting_rates
    from rigtune.engine.runtime.runner import Runner

    with Runner(choice.model, settings, output.report) as runner:
        with reporting_rates(runner, output.report):
            bench, meter = Bench(runner, workload, output.report), RateMeter(runner.experts)
            speeds, experts = bench.measure(repeats, breakdown), meter.read()
        evidence = gather_evidence(runner, choice.comparison)

    def show() -> None:
        cached = experts if settings.expert_cache != "off" else None
        applied = {name: getattr(runner.settings, name) for name in DECLARATIONS}
        print_table(
            [
                ("Model", choice.model.name + (" (synthetic)" if choice.model.synthetic else "")),
                ("Engine", f"embedded, {TARGET.name}"),
                ("Settings", " ".join(f"{flag_of(n)} {text_of(v)}" for n, v in applied.items() if v is not None)),
                *_speed_rows(speeds, workload),
                *then,
                *([("Expert cache", f"{cached.hit_rate:.1%} hits, {cached.source}")] if cached else []),
                ("Placement", f"{evidence.requested} requested"),
                *(
                    (f"  {name}", f"{observation.status}: {observation.summary}")
                    for name, observation in evidence.observations()
                ),
            ]
        )
        _show_breakdown(speeds)

    values = {
        "prompt_tps": speeds.prompt_tps,
        "decode_tps": speeds.decode_tps,
        **msgspec.structs.asdict(speeds),
        "settings": runner.settings,
        "placement": evidence,
        "experts": experts,
        "workload": workload,
        "instruction_set": TARGET.name,
        "synthetic": choice.model.synthetic,
    }
    output.result(values, show)


def _speed_rows(speeds: Speeds, workload: Workload) -> list[tuple[str, str]]:
    tests = (
        ("Prompt", speeds.prompt_tps, speeds.prompt_runs, workload.prompt_tokens),
        ("Decode", speeds.decode_tps, speeds.decode_runs, workload.decode_tokens),
    )
    return [
        (
            name,
            f"{median:.1f} tokens/s (median of {len(runs)}, {min(runs):.1f} to {max(runs):.1f}; "
            f"{tokens} tokens at depth {workload.depth})",
        )
        for name, median, runs, tokens in tests
        if runs
    ]


def _show_breakdown(speeds: Speeds) -> None:
    for phase, costs in speeds.breakdown.items():
        total_seconds = sum(cost.busy_seconds + cost.waiting_seconds for cost in costs)
        rows = [
            (
                cost.name,
                f"{cost.busy_seconds * 1e6:.0f} us",
                f"{cost.waiting_seconds * 1e6:.0f} us",
                f"{(cost.busy_seconds + cost.waiting_seconds) / total_seconds:.1%}",
                format_bytes(cost.read_bytes) if cost.read_bytes else "",
            )
            for cost in costs
        ]
        print()
        print_table([(f"Per {phase} token", "Working", "At barriers", "Share", "Weights and KV read"), *rows])
