"""How many GPUs a serving job asks for. SLURM chooses which, and the job sees them numbered from 0."""

import re
from dataclasses import replace

import msgspec

from rigtune.engine.base.gpu_names import parse_gpu_names
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.allocation import VISIBLE_GPU_VARIABLES, Allocation
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.settings import LlamaSettings

_NUMBERED_DEVICE = re.compile(r"\b([A-Za-z]+)(\d+)\b")  # as CUDA1


def for_embedded(settings: Settings, tuned_in: Allocation) -> tuple[int, Settings]:
    """Return the count, and settings that use all of those."""
    if not settings.asks_for_a_gpu:
        return 0, settings
    if settings.gpus:
        return len(parse_gpu_names(settings.gpus)), replace(settings, gpus=None)
    return tuned_in.gpus or 1, settings


def for_llama(
    command: LlamaCommand, settings: LlamaSettings, tuned_in: Allocation
) -> tuple[int, LlamaCommand, LlamaSettings]:
    """Return the count, and a command and settings that leave the choice of cards to the job."""
    environment = {name: value for name, value in command.environment.items() if name not in VISIBLE_GPU_VARIABLES}
    in_job = msgspec.structs.replace(command, environment=environment)
    started = command.as_started(settings)
    if started.value_of("--device") == "none":
        return 0, in_job, settings
    # A device may be named by --device, by --device-draft or by a rule of -ot.
    naming = [option for option in started.options if re.search("device|override-tensor", option[0])]
    named = [match for option in naming for match in _devices_in(option[-1])]
    if not started.value_of("--device"):
        count = max([_visible_count(command, settings, tuned_in), *(int(match[2]) + 1 for match in named)])
        return count, in_job, settings

    numbers = sorted({int(match[2]) for match in named})

    def renumbered(value: str) -> str:
        for match in reversed(_devices_in(value)):
            value = f"{value[: match.start(2)]}{numbers.index(int(match[2]))}{value[match.end(2) :]}"
        return value

    options = [[*option[:-1], renumbered(option[-1])] if option in naming else option for option in command.options]
    settings = replace(
        settings,
        devices=settings.devices and renumbered(settings.devices),
        override_tensor=settings.override_tensor and renumbered(settings.override_tensor),
    )
    return len(numbers), msgspec.structs.replace(in_job, options=options), settings


def _devices_in(value: str) -> list[re.Match[str]]:
    return [match for match in _NUMBERED_DEVICE.finditer(value) if match[1] != "RPC"]


def _visible_count(command: LlamaCommand, settings: LlamaSettings, tuned_in: Allocation) -> int:
    """All that it saw, since llama.cpp spreads layers over them and its flags count among them."""
    if command.gpu_count == 0 and not settings.gpu_layers:
        return 0
    for name in VISIBLE_GPU_VARIABLES:
        if name in command.environment:
            return len([entry for entry in command.environment[name].split(",") if entry not in ("", "-1")])
    if command.gpu_count is not None:
        return command.gpu_count
    if tuned_in.gpus:
        return tuned_in.gpus
    if settings.tensor_split:
        return settings.tensor_split.count(",") + 1
    main_gpu = command.value_of("--main-gpu") or "0"
    if settings.gpu_layers or settings.cpu_moe or settings.moe_cache_mib:
        return int(main_gpu) + 1 if main_gpu.isdecimal() else 1
    return 0
