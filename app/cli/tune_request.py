"""Turns the flags of `tune` into a model and a request."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from rigtune.app.cli.choice import choose
from rigtune.app.cli.tune_workload import Server, fitted_workload
from rigtune.engine.base.declarations import flag_of
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.cores import choose_cpus
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.sources import find_model
from rigtune.engine.runtime.memory.footprint import DEFAULT_CONTEXT, SHORT_CONTEXT
from rigtune.engine.tuning.llama.build import probe
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.kv_cache import Slots
from rigtune.engine.tuning.llama.pasted import Pasted, read_pasted
from rigtune.engine.tuning.llama.pasted.shell_words import MAX_PASTE_CHARACTERS
from rigtune.engine.tuning.llama.running.timing import LEAD_IN_TOKENS
from rigtune.engine.tuning.llama.settings import DEFAULT_MICRO_BATCH, LlamaSettings
from rigtune.engine.tuning.recheck import as_built_today
from rigtune.engine.tuning.request import FurtherBuild, TuningRequest
from rigtune.engine.tuning.results import SETTINGS_OF
from rigtune.engine.tuning.search.overrides import Overrides
from rigtune.engine.tuning.store.profile import Profile, read_profile
from rigtune.engine.tuning.workloads.presets import SPARE_TOKENS

_SHARED_SETTINGS = ("threads", "batch_threads", "batch", "context")
_GPU_MICRO_BATCH = 4096


@dataclass(frozen=True)
class Asked:
    model: str | None
    backend: str | None
    llama_dirs: tuple[Path, ...]
    pasted: str | None
    profile: Path | None
    settings: dict[str, Any]
    workload: str | None
    lengths: dict[str, int]  # those of the tests that were typed
    pins: tuple[str, ...]
    tries: tuple[str, ...]
    grid: bool


def request_of(asked: Asked, report: Report) -> tuple[ModelFile, TuningRequest]:
    profile = read_profile(asked.profile) if asked.profile else None
    about_llama = asked.pasted is not None or asked.llama_dirs or (profile and profile.llama)
    backend = asked.backend or ("llama.cpp" if about_llama else "embedded")
    if backend == "embedded" and about_llama:
        raise InputError("--from, --llama-dir and llama.cpp's profiles need --backend llama.cpp or both.")
    kinds: list[type] = [kind for name, kind in SETTINGS_OF.items() if backend in (name, "both")]
    request = TuningRequest(overrides=Overrides.parse(asked.pins, asked.tries, asked.grid, kinds))
    request.workload = msgspec.structs.replace(request.workload, **asked.lengths)
    if backend == "embedded":
        choice = choose(asked.model, asked.profile, asked.settings, report, measures=True)
        model = choice.model
        request.embedded = choice.settings
        if asked.workload is not None:
            own = request.overrides.pinned(choice.settings, choice.settings)
            request.workload = fitted_workload(
                asked.workload, asked.lengths, own.parallel, own.context, [], model, report
            )
    else:
        model = _add_servers(request, asked, profile, report, strict=backend == "llama.cpp")
    if backend == "both":
        assert request.llama
        base = Settings(context=None if request.workload.traffic else request.llama.context or None)
        if profile and profile.backend == "embedded":
            base = profile.settings
        request.embedded = replace(base, **asked.settings)
    if request.embedded and request.workload.traffic:
        request.embedded = _serving(request.embedded, request.workload)
    return model, request


def _serving(settings: Settings, workload: Workload) -> Settings:
    """The profile must have room for the workload's clients when it is served."""
    parallel = workload.clients if settings.parallel or workload.clients > 1 else None
    needed = workload.context + SPARE_TOKENS
    if not settings.context and needed > DEFAULT_CONTEXT:
        settings = replace(settings, context=needed)
    return replace(settings, parallel=parallel)


def _add_servers(
    request: TuningRequest, asked: Asked, profile: Profile | None, report: Report, strict: bool
) -> ModelFile:
    own = Settings(**asked.settings)
    given = {name: value for name, value in asked.settings.items() if name != "parallel" or asked.workload is None}
    servers = _servers(asked, profile, report)
    if not servers[0].model:
        raise InputError("llama.cpp needs a model file. Give it as MODEL, or as -m in the pasted command.")
    model = find_model(servers[0].model, report)
    commands = [server.command for server in servers]
    starts = [_with_flags(server.settings, own, given, strict) for server in servers]
    is_users = asked.pasted is not None or bool(profile and profile.llama)
    if asked.workload is not None:
        kept = [Server(command, start.context) for command, start in zip(commands, starts, strict=True)]
        if not is_users and not own.context:  # then the slots and the context can follow the workload
            kept = []
        request.workload = fitted_workload(asked.workload, asked.lengths, own.parallel, None, kept, model, report)
        if not kept and request.workload.clients > 1:
            for command in commands:
                command.options = [*command.options, ["--parallel", str(request.workload.clients)]]
    elif "prompt_tokens" not in asked.lengths:
        depth = request.workload.depth
        prompt_tokens = max(_prompt_tokens(command, starts[0], depth) for command in commands)
        request.workload = msgspec.structs.replace(request.workload, prompt_tokens=prompt_tokens)
    if asked.pasted is None:  # there is no command of the user's to keep as it is
        work = request.workload
        context = max(SHORT_CONTEXT, work.clients * (work.context + SPARE_TOKENS))
        starts = [request.overrides.pinned(replace(start, context=start.context or context), start) for start in starts]
    request.llama = starts[0]
    request.command = commands[0]
    versions = [command.build for command in commands]
    for index in range(1, len(starts)):
        name = f"{versions[index]} #{index + 1}" if versions[index] in versions[:index] else versions[index]
        request.further_builds.append(FurtherBuild(replace(starts[index], build=name), commands[index]))
    return model


def _servers(asked: Asked, profile: Profile | None, report: Report) -> list[Pasted]:
    """The command to beat, as each build takes it. The baseline's comes first."""
    folders: list[Path | None] = list(asked.llama_dirs)
    if profile and profile.backend == "llama.cpp" and asked.pasted is None:
        model = asked.model or (profile.model.path if profile.model else None)
        servers = [Pasted(as_built_today(profile, folder), profile.settings, model, []) for folder in (None, *folders)]
    else:
        text = sys.stdin.read(MAX_PASTE_CHARACTERS + 1) if asked.pasted == "-" else asked.pasted
        if text is not None and not text.strip():
            raise InputError("--from is empty. Paste the command that starts your llama-server.")
        servers = [_pasted(text, folder, asked, report) for folder in folders or [None]]
    by_program: dict[Path, Pasted] = {}
    for server in servers:
        by_program.setdefault(Path(server.command.program).resolve(), server)
    return list(by_program.values())


def _pasted(text: str | None, folder: Path | None, asked: Asked, report: Report) -> Pasted:
    whose = f"For {folder}: " if len(asked.llama_dirs) > 1 else ""
    try:
        pasted = read_pasted(
            text, folder, read_topology(), asked.model, is_own_build=folder not in asked.llama_dirs[1:]
        )
    except InputError as error:
        raise InputError(f"{whose}{error}") from error
    for note in pasted.notes:
        report(Notice(whose + note, "note"))
    return pasted


def _with_flags(start: LlamaSettings, own: Settings, given: dict[str, Any], strict: bool) -> LlamaSettings:
    foreign = [name for name in given if name not in (*_SHARED_SETTINGS, "cores", "nodes")]
    if strict and foreign:
        raise InputError(f"{flag_of(foreign[0])} is the embedded engine's. Put llama.cpp's own flags in --from.")
    start = replace(start, **{name: getattr(own, name) for name in _SHARED_SETTINGS if name in given})
    if given.keys() & {"cores", "nodes"}:
        choice = choose_cpus(read_topology(), own.cores, own.nodes)
        first_only = own.cores in ("physical", "performance")
        cpus = format_ids(cpu.id for cpu in choice.order if not (first_only and cpu.sibling))
        start = replace(start, cpus=cpus, threads=start.threads or choice.default_threads)
    if own.nodes:
        mode = "bind" if own.nodes.isdecimal() else "interleave"
        start = replace(start, memory=f"{mode}:{own.nodes}")
    return start


def _prompt_tokens(command: LlamaCommand, start: LlamaSettings, depth: int) -> int:
    """A quarter longer than the largest micro-batch that is worth trying, if the context has room."""
    on_gpu = start.gpu_layers != 0 and probe(command).devices
    wanted = max(start.micro_batch or 0, _GPU_MICRO_BATCH if on_gpu else DEFAULT_MICRO_BATCH) * 5 // 4
    context = Slots.of(command).context_of_each(start.context or 0)
    return max(1, min(wanted, context - depth - 2 * LEAD_IN_TOKENS)) if context else wanted
