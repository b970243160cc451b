"""Writes the `tune` command that was typed as a SLURM job."""

import sys
from typing import Any

import click

from rigtune.engine.events import Report
from rigtune.engine.export.slurm import tuning_job
from rigtune.engine.machine.allocation import Allocation
from rigtune.engine.runtime.sources import find_model
from rigtune.engine.tuning.llama.shell_words import MAX_PASTE_CHARACTERS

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
        if (name := parameter.name or "") in typed and name not in _NOT_PASSED_ON:
            flag, value = max(parameter.opts, key=len), "off" if name == "soak" and not values[name] else values[name]
            given = value if isinstance(value, tuple) else [value]
            arguments += [flag if each is True else f"{flag}={each}" for each in given]
    pasted = sys.stdin.read(MAX_PASTE_CHARACTERS + 1) if values["pasted"] == "-" else values["pasted"]
    arguments += ["--from=-"] * bool(pasted)
    if values["model"]:  # fetched now, since the node may have no network
        arguments += ["--", str(find_model(values["model"], report).paths[0])]
    named = {name: values[name] for name in ("partition", "account", "reservation")}
    allocation = Allocation(modules=list(values["modules"]), **named)
    return tuning_job(arguments, pasted, allocation, list(values["slurm"]), values["budget"] or _DEFAULT_BUDGET_SECONDS)
