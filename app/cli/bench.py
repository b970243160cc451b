from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click
import msgspec

from rigtune.app.cli.options import Number, all_settings, given, json_option, model_argument, workload_options
from rigtune.app.cli.output import Output, print_table
from rigtune.engine.base.declarations import flag_of, text_of
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import GpuWork, Notice
from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.settings import DECLARATIONS
from rigtune.engine.base.units import format_bytes
from rigtune.engine.measuring.speeds import Speeds, StepCost, Workload

if TYPE_CHECKING:
    from rigtune.app.cli.choice import Choice
    from rigtune.app.cli.results.model import BenchResult
    from rigtune.engine.expert_cache.rates import ExpertRates
    from rigtune.engine.runtime.runner import Runner

_Row = tuple[str, str]


@click.command("bench")
@model_argument
@all_settings
@workload_options(fewest_tokens=0)
@click.option("-r", "--repeats", type=Number(1, 1000), default=3, metavar="N", help="Runs of each test.")
@click.option("--breakdown", is_flag=True, help="Show time and bytes per operation, and time spent at barriers.")
@click.option(
    "--text",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    metavar="F",
    help="Answer this file's text greedily, in at most -n tokens, and time that. Speculation shows only here.",
)
@click.option("--raw", is_flag=True, help="Continue --text as it is, without the chat template.")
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
    text: TextIO | None,
    raw: bool,
    **flags: str | None,
) -> None:
    """Measure prompt and decode speed with given settings."""
    if not prompt_tokens and not decode_tokens:
        raise click.UsageError("-p and -n are both 0, so there is nothing to measure.")
    asked = {"prompt_tokens": prompt_tokens, "decode_tokens": decode_tokens, "depth": depth}
    source_of = click.get_current_context().get_parameter_source
    typed = {name: count for name, count in asked.items() if source_of(name) != click.core.ParameterSource.DEFAULT}
    if text and (typed.keys() - {"decode_tokens"} or breakdown or not decode_tokens):
        raise click.UsageError("--text is the whole prompt, so it takes no -p, -d or --breakdown, and -n above 0.")
    if raw and not text:
        raise click.UsageError("--raw says how to read --text. Give that too.")
    from rigtune.app.cli.choice import choose

    choice = choose(model, profile, flags, output.report, any_backend=True, measures=True)
    _watch_for_throttling(output)
    if text:
        if choice.profile.backend != "embedded":
            raise click.UsageError("--text is for the embedded engine, and this is a profile of llama.cpp.")
        _bench_text(output, choice, text, raw, decode_tokens, repeats)
        return
    tuned = choice.profile.measurements
    workload = msgspec.structs.replace(tuned.workload if tuned else Workload(), **typed)
    tuned_rows = []
    if tuned and tuned.workload == workload and not given(flags):
        speeds = f"prompt {tuned.best.prompt_tps or 0:.1f}, decode {tuned.best.decode_tps or 0:.1f} tokens/s"
        tuned_rows.append(("When tuned", speeds))
    if choice.profile.backend == "embedded":
        _bench_embedded(output, choice, workload, repeats, breakdown, tuned_rows)
    elif breakdown or not (workload.prompt_tokens and workload.decode_tokens):
        raise click.UsageError("A llama.cpp profile is measured on both tests, and has no --breakdown.")
    else:
        _bench_llama(output, choice, workload, repeats, tuned_rows)


def _watch_for_throttling(output: Output) -> None:
    """Until the command ends. A long run may be the first to show at what heat the DIMMs slow down."""
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.telemetry.monitor.background import BackgroundWatch

    click.get_current_context().with_resource(closing(BackgroundWatch(read_topology(), output.report)))


def _bench_llama(output: Output, choice: "Choice", workload: Workload, repeats: int, tuned_rows: list[_Row]) -> None:
    from rigtune.app.cli.results.model import LlamaBenchResult, ServerPlacement
    from rigtune.engine.tuning.recheck import measure_again

    trial = measure_again(choice.profile, choice.model, workload, repeats, output.report)
    rows = [
        ("Model", choice.model.name),
        ("Engine", "llama.cpp"),
        *_speed_rows(Speeds(trial.prompt_runs, trial.decode_runs), workload, workload.clients),
        *tuned_rows,
        ("Placement", "; ".join([trial.observed_placement or "", *trial.marks])),
    ]
    placement = ServerPlacement(trial.observed_placement)
    result = LlamaBenchResult(**msgspec.structs.asdict(trial), placement=placement, workload=workload)
    output.result(result, lambda: print_table(rows))


def _bench_embedded(
    output: Output, choice: "Choice", workload: Workload, repeats: int, breakdown: bool, tuned_rows: list[_Row]
) -> None:
    from rigtune.engine.architectures import build_plan
    from rigtune.engine.runtime.memory.footprint import with_room_for

    settings = with_room_for(workload.context, build_plan(choice.model), choice.settings)
    if settings.speculation != "off":
        output.report(Notice("Nothing is drafted for fixed tokens. Give --text to time speculation.", "note"))
        tuned_rows = []

    from rigtune.engine.expert_cache.rates import RateMeter
    from rigtune.engine.measuring.bench import Bench
    from rigtune.engine.measuring.gpu_work import GpuMeter
    from rigtune.engine.measuring.live_rates import reporting_rates
    from rigtune.engine.runtime.runner import Runner

    with Runner(choice.model, settings, output.report) as runner:
        with reporting_rates(runner, output.report):
            bench = Bench(runner, workload, output.report)
            meter = RateMeter(runner.expert_cache)
            gpu_meter = GpuMeter(runner.gpus)
            speeds = bench.measure(repeats, breakdown)
            result = _result_of(runner, choice, speeds, workload, meter.read(), gpu_meter.read())
        if breakdown:
            result.gpu_breakdown = bench.time_gpu_steps()
    output.result(result, lambda: _show(choice, result, speeds, tuned_rows))


def _bench_text(output: Output, choice: "Choice", file: TextIO, raw: bool, limit: int, repeats: int) -> None:
    from rigtune.app.cli.prompt_tokens import prompt_tokens
    from rigtune.engine.architectures import build_plan
    from rigtune.engine.runtime.memory.footprint import context_of, with_room_for
    from rigtune.engine.text.tokenizer import load_tokenizer

    plan = build_plan(choice.model)
    tokenizer = load_tokenizer(choice.model)
    context = context_of(plan, choice.settings)
    text = file.read(context * tokenizer.longest_piece + 1).rstrip("\n")
    if not text.strip():
        raise InputError("The text is empty. Give --text a file with some.")
    prompt = prompt_tokens(choice.model, tokenizer, text, None, raw, context, output.report)
    settings = with_room_for(min(context, len(prompt) + limit), plan, choice.settings)

    from rigtune.engine.expert_cache.rates import RateMeter
    from rigtune.engine.generation.answers import Question
    from rigtune.engine.generation.sampling import Sampling
    from rigtune.engine.measuring.answering import time_question
    from rigtune.engine.measuring.gpu_work import GpuMeter
    from rigtune.engine.measuring.live_rates import reporting_rates
    from rigtune.engine.runtime.runner import Runner

    question = Question(prompt, Sampling(temperature=0), limit)
    with Runner(choice.model, settings, output.report) as runner:
        with reporting_rates(runner, output.report):
            meter = RateMeter(runner.expert_cache)
            gpu_meter = GpuMeter(runner.gpus)
            runs = time_question(runner, tokenizer, question, repeats, output.report)
            experts = meter.read()
            gpu_work = gpu_meter.read()
        answer = runs.answers[0]
        result = _result_of(
            runner, choice, runs.speeds, Workload(len(prompt), answer.decoded_tokens), experts, gpu_work
        )
    result.text = answer.text
    result.draft_acceptance = runs.draft_acceptance
    rows = []
    if settings.speculation != "off":
        accepted = f"{runs.draft_acceptance or 0:.1%} of {runs.drafted_tokens} tokens accepted, over all runs"
        rows.append(("Drafts", accepted if runs.drafted_tokens else "none was worth checking"))
    output.result(result, lambda: _show(choice, result, runs.speeds, rows))


def _result_of(
    runner: "Runner",
    choice: "Choice",
    speeds: Speeds,
    workload: Workload,
    experts: "ExpertRates | None",
    gpu_work: GpuWork | None,
) -> "BenchResult":
    from rigtune.app.cli.results.model import BenchResult
    from rigtune.engine.kernels.codegen.target import TARGET
    from rigtune.engine.measuring.evidence import gather_evidence

    return BenchResult(
        prompt_tps=speeds.prompt_tps,
        decode_tps=speeds.decode_tps,
        **msgspec.structs.asdict(speeds),
        settings=runner.settings,
        placement=gather_evidence(runner, choice.comparison),
        experts=experts,
        gpu_work=gpu_work,
        workload=workload,
        instruction_set=TARGET.name,
        synthetic=choice.model.synthetic,
    )


def _show(choice: "Choice", result: "BenchResult", speeds: Speeds, more_rows: list[_Row]) -> None:
    applied = {name: getattr(result.settings, name) for name in DECLARATIONS}
    flags = [f"{flag_of(name)} {text_of(value)}" for name, value in applied.items() if value is not None]
    rows = [
        ("Model", choice.model.name + (" (synthetic)" if choice.model.synthetic else "")),
        ("Engine", f"embedded, {result.instruction_set}"),
        ("Settings", " ".join(flags)),
        *_speed_rows(speeds, result.workload, result.settings.sequence_count),
        *more_rows,
    ]
    if result.experts and result.settings.expert_cache != "off":
        rows.append(("Expert cache", f"{result.experts.hit_rate:.1%} hits, {result.experts.source}"))
    if result.gpu_work:
        rows += _gpu_rows(result.gpu_work)
    rows.append(("Placement", f"{result.placement.requested} requested"))
    for name, observation in result.placement.observations():
        rows.append((f"  {name}", f"{observation.status}: {observation.summary}"))
    print_table(rows)
    _show_breakdown(speeds.breakdown, "token")
    _show_breakdown(result.gpu_breakdown, "token on the GPUs")
    if result.text is not None:
        print(f"\n{result.text}")


def _speed_rows(speeds: Speeds, workload: Workload, sequence_count: int) -> list[_Row]:
    def details(runs: list[float], tokens: int) -> str:
        return f"(median of {len(runs)}, {min(runs):.1f} to {max(runs):.1f}; {tokens} tokens at depth {workload.depth})"

    rows = []
    if speeds.prompt_tps:
        speed = f"{speeds.prompt_tps:.1f} tokens/s"
        rows.append(("Prompt", f"{speed} {details(speeds.prompt_runs, workload.prompt_tokens)}"))
    if speeds.decode_tps:
        speed = f"{speeds.decode_tps:.1f} tokens/s"
        if sequence_count > 1:
            speed += f" summed over {sequence_count} sequences, {speeds.decode_tps / sequence_count:.1f} each"
        rows.append(("Decode", f"{speed} {details(speeds.decode_runs, workload.decode_tokens)}"))
    return rows


def _gpu_rows(work: GpuWork) -> list[_Row]:
    shares = f"computing {work.gpu_busy_share:.0%} of the time, and waited for by the CPU {work.gpu_wait_share:.0%}"
    rows = [("GPUs", f"{shares}; PCIe {format_bytes(work.pcie_bytes_per_s or 0)}/s")]
    for held in work.holdings:
        sizes = {"weights": held.weight_bytes, "KV cache": held.kv_bytes, "expert cache": held.cache_bytes}
        parts = [f"{label} {format_bytes(size_bytes)}" for label, size_bytes in sizes.items() if size_bytes]
        rows.append((f"  {held.bus_id}", f"layers {format_ids(held.layers)}: {', '.join(parts)}"))
    return rows


def _show_breakdown(breakdown: dict[str, list[StepCost]], unit: str) -> None:
    for phase, costs in breakdown.items():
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
        print_table([(f"Per {phase} {unit}", "Working", "Waiting", "Share", "Weights and KV read"), *rows])
