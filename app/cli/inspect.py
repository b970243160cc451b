from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from rigtune.app.cli.options import all_settings, given, json_option, model_argument
from rigtune.app.cli.output import Output, print_table
from rigtune.engine.base.events import Report
from rigtune.engine.base.settings import Settings

if TYPE_CHECKING:
    from rigtune.engine.model.file import ModelFile
    from rigtune.engine.tuning.prediction.findings import Memory


@click.command("inspect")
@model_argument
@all_settings
@json_option
@click.pass_obj
def command(output: Output, model: str | None, profile: Path | None, **flags: str | None) -> None:
    """Describe any GGUF model from its header. With settings, also say where its bytes would lie."""
    from rigtune.app.cli.results.model import InspectResult
    from rigtune.engine.measuring.description import describe
    from rigtune.engine.model.sources import find_model

    memory = None
    memory_rows = []
    if profile or given(flags):
        from rigtune.app.cli.choice import choose

        choice = choose(model, profile, flags, output.report)
        file = choice.model
        memory = _memory(file, choice.settings, output.report)
        memory_rows = memory.rows()
    else:
        file = find_model(model, output.report)
    description = describe(file)
    result = InspectResult(**msgspec.structs.asdict(description), memory=memory)
    output.result(result, lambda: print_table([*description.rows(), *memory_rows]))


def _memory(model: "ModelFile", settings: Settings, report: Report) -> "Memory":
    from rigtune.engine.machine.topology import read_topology
    from rigtune.engine.measuring.speeds import Workload
    from rigtune.engine.tuning.prediction.memory import memory_of
    from rigtune.engine.tuning.prediction.predictor import Predictor
    from rigtune.engine.tuning.prediction.rates.known import remembered_rates
    from rigtune.engine.tuning.prediction.trials import Trials

    topology = read_topology()
    predictor = Predictor(remembered_rates(topology, report), Trials(topology, report))
    case = predictor.exact_case(model, settings, Workload(prompt_tokens=1, decode_tokens=1), report)
    return memory_of(case.demand, case.arrangement, case.share, case.rates)
