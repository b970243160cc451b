from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from rigtune.app.cli.options import all_settings, given, json_option, model_argument, workload_options
from rigtune.app.cli.output import Output, print_table
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes
from rigtune.engine.measuring.speeds import Workload

if TYPE_CHECKING:
    from rigtune.app.cli.results.library import PredictResult


@click.command("predict")
@model_argument
@all_settings
@workload_options(fewest_tokens=1)
@click.option(
    "--measure/--no-measure",
    default=None,
    help="Measure this machine's rates afresh, its GPUs' too; or never. Default: the CPU's that are not remembered.",
)
@json_option
@click.pass_obj
def command(
    output: Output,
    model: str | None,
    profile: Path | None,
    prompt_tokens: int,
    decode_tokens: int,
    depth: int,
    measure: bool | None,
    **flags: str | None,
) -> None:
    """Estimate speed and memory from a model's header alone, and what an upgrade would buy."""
    Settings(**given(flags))  # a mistyped flag should not wait for the network
    from rigtune.app.cli.results.library import PredictResult
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.model.sources import find_header
    from rigtune.engine.tuning.prediction.case import like_llama
    from rigtune.engine.tuning.prediction.prediction import explained, prediction_of
    from rigtune.engine.tuning.prediction.predictor import Predictor
    from rigtune.engine.tuning.prediction.rates.known import remembered_rates
    from rigtune.engine.tuning.prediction.rates.learning import completed, with_cards_measured
    from rigtune.engine.tuning.prediction.trials import Trials
    from rigtune.engine.tuning.store.profile import Profile, read_profile

    start = read_profile(profile) if profile else Profile()
    is_llama = start.backend == "llama.cpp"
    settings = replace(like_llama(start.settings) if is_llama else start.settings, **given(flags))
    topology = read_topology()
    if is_llama and topology.gpus and start.settings.gpu_layers != 0:
        raise InputError(f"{profile} lets llama.cpp use a GPU, which is not predicted. Measure it with rigtune bench.")
    trials = Trials(topology, output.report)
    rates = remembered_rates(topology, output.report)
    workload = Workload(prompt_tokens, decode_tokens, depth)
    with find_header(start.model.path if model is None and start.model else model, output.report) as file:
        case = Predictor(rates, trials).exact_case(file, settings, workload, output.report)
    for notice in case.arrangement.notices:
        output.report(notice)

    if measure is not False:
        rates = completed(rates, case.demand.main_types(), output.report, afresh=bool(measure))
    if measure:
        rates = with_cards_measured(rates, output.report, afresh=True)
    case = case.with_rates(rates)
    found = prediction_of(case, file.fingerprint, Predictor(rates, trials), "llama.cpp" if is_llama else None)
    result = PredictResult(
        **msgspec.structs.asdict(explained(found, case)),
        name=file.name,
        synthetic=file.synthetic,
        unsupported_reason=case.demand.unsupported_reason,
    )
    output.result(result, lambda: _show(result))


def _show(result: "PredictResult") -> None:
    def speed(tps: float | None) -> str:
        return f"{tps:.1f} tokens/s, estimated" if tps else "unavailable"

    work = result.workload
    sequences = result.settings.sequence_count
    rows = [
        ("Model", result.name + (" (synthetic)" if result.synthetic else "")),
        ("Engine", f"llama.cpp only. {result.unsupported_reason}" if result.unsupported_reason else result.backend),
        ("Prompt", f"{speed(result.prompt_tps)} ({work.prompt_tokens} tokens at depth {work.depth})"),
        ("Decode", speed(result.decode_tps) + (f", summed over {sequences} sequences" if sequences > 1 else "")),
    ]
    if result.limit_decode_tps and result.bytes_per_second:
        reads = f"{format_bytes(result.host_bytes_per_token or 0)} a token at {result.bytes_per_second / 1e9:.1f} GB/s"
        rows.append(("Memory's limit", f"{speed(result.limit_decode_tps)} ({reads})"))
    print_table([*rows, *result.memory.rows()])
    print("", *filter(None, [result.unavailable, *result.basis]), sep="\n")
    if result.upgrades:
        print()
        gains = [
            (each.change, f"{each.decode_tps:.1f} ({each.gain:+.0%})" if each.decode_tps else "", each.note)
            for each in result.upgrades
        ]
        print_table([("Upgrade", "Estimated decode", ""), *gains])
