from pathlib import Path
from typing import Any

import click
import msgspec

from rigtune.app.cli.options import Number, json_option, model_argument, setting_options
from rigtune.app.cli.output import Output, print_table, printable

_MOST_TOKENS = 2**17


def _fractions(context: click.Context, parameter: click.Parameter, text: str) -> list[float]:
    try:
        words = [word.strip() for word in text.split(",") if word.strip()]
        values = sorted({float(word[:-1]) / 100 if word.endswith("%") else float(word) for word in words})
    except ValueError:
        values = []
    if not 0 < len(values) <= 64 or not all(0 < value <= 1 for value in values):
        raise click.BadParameter("Give up to 64 fractions above 0 and at most 1, such as 0.1,0.5.")
    return values


@click.command("experts")
@model_argument
@click.option("--trace", type=click.Path(path_type=Path), help="Replay this: a .npy file, or LLAMA_MOE_CACHE_TRACE's.")
@click.option(
    "--text", type=click.File(encoding="utf-8-sig", errors="replace"), help="Record on this text of your own."
)
@click.option("-n", "--tokens", type=Number(2, _MOST_TOKENS), default=4096, metavar="N", help="Tokens to record.")
@click.option("--save", type=click.Path(path_type=Path), help="Write the trace here, as a .npy file.")
@click.option(
    "--fractions", default="0.05,0.1,0.25,0.5,0.75", callback=_fractions, help="Sizes, as shares of the experts."
)
@click.option(
    "--pcie", type=Number(0.01, 10_000, whole=False), metavar="GB/s", help="Default: measured, if there is a GPU."
)
@setting_options("threads", "cores", "placement", "nodes")
@json_option
@click.pass_obj
def command(
    output: Output,
    model: str | None,
    trace: Path | None,
    text: Any,
    tokens: int,
    save: Path | None,
    fractions: list[float],
    pcie: float | None,
    **flags: Any,
) -> None:
    """Show what a GPU cache of experts would buy, at each size."""
    import numpy as np

    from rigtune.app.cli.choice import choose
    from rigtune.app.cli.results.model import ExpertsResult
    from rigtune.engine.architectures import build_plan
    from rigtune.engine.base.files import replacing, spare_model
    from rigtune.engine.expert_cache.banks import require_mixtures
    from rigtune.engine.expert_cache.study import add_estimates, measure_pcie, study
    from rigtune.engine.expert_cache.traces import read_trace
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.measuring.routing import record_routing
    from rigtune.engine.telemetry.bandwidth.measurement import known_or_measured_total
    from rigtune.engine.text.sample_text import sample_tokens

    if trace and text:
        raise click.UsageError("--trace is already recorded, so it takes no --text.")
    choice = choose(model, None, flags, output.report) if model or not trace else None
    plan = build_plan(choice.model) if choice else None
    if save:
        spare_model(save)
    if trace:
        routing = read_trace(trace)
        source = f"the trace {trace.name}"
    else:
        assert choice and plan
        require_mixtures(plan)
        own_text = text.read(16 * tokens) if text else None
        ids, source = sample_tokens(choice.model, plan.logits.columns, tokens, own_text)
        routing = record_routing(choice.model, ids, choice.settings, output.report)
    if save:
        with replacing(save) as partial, partial.open("wb") as file:
            np.save(file, routing.choices.astype(np.int16))
    found = study(routing, fractions, plan, source, output.report)
    found.synthetic = bool(choice and choice.model.synthetic and not trace)
    found.pcie_bytes_per_second = 1e9 * pcie if pcie else measure_pcie()
    found.pcie_source = "as given" if pcie else "measured"
    if plan or found.pcie_bytes_per_second:
        found.host_bytes_per_second = known_or_measured_total(read_topology(), output.report)
    add_estimates(found, plan)

    def show() -> None:
        print_table(found.rows())
        print(*map(printable, found.remarks()), sep="\n")

    output.result(ExpertsResult(**msgspec.structs.asdict(found)), show)
