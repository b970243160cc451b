"""Writes the `tune` command that was typed as a SLURM job."""

import sys
from typing import Any

import click

from rigtune.engine.base.events import Report
from rigtune.engine.base.files import require_utf8
from rigtune.engine.export.slurm import tuning_job
from rigtune.engine.machine.allocation import Allocation
from rigtune.engine.model.sources import find_model
from rigtune.engine.tuning.llama.pasted.shell_words import MAX_PASTE_CHARACTERS

_DEFAULT_BUDGET_SECONDS = 1800
_NOT_PASSED_ON = (
    "sbatch",
    "partition",
    "account",
    "reservation",
    "modules",
    "slurm",
    "budget",
    "out",
    "pasted",
    "model",
)


def job_text(context: click.Context, typed: list[str], report: Report) -> str:
    values: dict[str, Any] = context.params
    arguments = []
    for parameter in context.command.params:
        name = parameter.name or ""
        if name in typed and name not in _NOT_PASSED_ON:
            flag = max(parameter.opts, key=len)
            value = "off" if name == "soak" and not values[name] else values[name]
            given = value if isinstance(value, tuple) else [value]
            arguments += [flag if each is True else f"{flag}={each}" for each in given]
    pasted = sys.stdin.read(MAX_PASTE_CHARACTERS + 1) if values["pasted"] == "-" else values["pasted"]
    if pasted:
        arguments.append("--from=-")
    if model := values["model"]:
        is_routers_name = pasted and "--models-" in pasted and not model.endswith(".gguf")
        if not is_routers_name:  # fetched now, since the node may have no network
            model = str(find_model(model, report).paths[0])
        arguments += ["--", model]
    require_utf8([arguments, pasted])
    named = {name: values[name] for name in ("partition", "account", "reservation")}
    allocation = Allocation(modules=list(values["modules"]), **named)
    return tuning_job(arguments, pasted, allocation, list(values["slurm"]), values["budget"] or _DEFAULT_BUDGET_SECONDS)
