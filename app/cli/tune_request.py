"""Turns the flags of `tune` into a model and a request."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rigtune.app.cli.choice import choose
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
from rigtune.engine.runtime.memory.footprint import SHORT_CONTEXT
from rigtune.engine.tuning.llama.backend import LEAD_IN_TOKENS
from rigtune.engine.tuning.llama.build import probe
from rigtune.engine.tuning.llama.command import LlamaCommand, required
from rigtune.engine.tuning.llama.kv_cache import Slots
from rigtune.engine.tuning.llama.pasted import Pasted, read_pasted
from rigtune.engine.tuning.llama.pasted.shell_words import MAX_PASTE_CHARACTERS
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.llama.space import DEFAULT_MICRO_BATCH
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import SETTINGS_OF
from rigtune.engine.tuning.search.overrides import Overrides
from rigtune.engine.tuning.store.profile import read_profile

_SHARED_SETTINGS = ("threads", "batch_threads", "batch", "context")
_GPU_MICRO_BATCH = 4096


@dataclass(frozen=True)
class Asked:
    model: str | None
    backend: str | None
    llama_dir: Path | None
    pasted: str | None
    profile: Path | None
    settings: dict[str, Any]
    prompt_tokens: int | None
    decode_tokens: int
    depth: int
    pins: tuple[str, ...]
    tries: tuple[str, ...]
    grid: bool


def request_of(asked: Asked, report: Report) -> tuple[ModelFile, TuningRequest]:
    profile = read_profile(asked.profile) if asked.profile else None
    about_llama = asked.pasted is not None or asked.llama_dir or (profile and profile.llama)
    backend = asked.backend or ("llama.cpp" if about_llama else "embedded")
    if backend == "embedded" and about_llama:
        raise InputError("--from, --llama-dir and llama.cpp's profiles need --backend llama.cpp or both.")
    kinds: list[type] = [kind for name, kind in SETTINGS_OF.items() if backend in (name, "both")]
    request = TuningRequest(overrides=Overrides.parse(asked.pins, asked.tries, asked.grid, kinds))
    request.workload = Workload(asked.prompt_tokens or Workload().prompt_tokens, asked.decode_tokens, asked.depth)
    if backend == "embedded":
        choice = choose(asked.model, asked.profile, asked.settings, report, measures=True)
        request.embedded = choice.settings
        return choice.model, request

    own = Settings(**asked.settings)
    if profile and profile.backend == "llama.cpp" and asked.pasted is None:
        command = required(profile.llama)
        start = profile.settings
        name = asked.model or (profile.model.path if profile.model else None)
    else:
        pasted = _pasted(asked, report)
        command = pasted.command
        start = pasted.settings
        name = pasted.model
    if not name:
        raise InputError("llama.cpp needs a model file. Give it as MODEL, or as -m in the pasted command.")
    model = find_model(name, report)
    start = _with_flags(start, own, asked.settings, strict=backend == "llama.cpp")
    if not asked.prompt_tokens:
        request.workload = Workload(_prompt_tokens(command, start, asked.depth), asked.decode_tokens, asked.depth)
    if asked.pasted is None:  # there is no command of the user's to keep as it is
        context = start.context or max(SHORT_CONTEXT, request.workload.context + 2 * LEAD_IN_TOKENS)
        start = request.overrides.pinned(replace(start, context=context), start)
    request.llama = start
    request.command = command
    if backend == "both":
        base = Settings(context=start.context or None)
        if profile and profile.backend == "embedded":
            base = profile.settings
        request.embedded = replace(base, **asked.settings)
    return model, request


def _pasted(asked: Asked, report: Report) -> Pasted:
    text = sys.stdin.read(MAX_PASTE_CHARACTERS + 1) if asked.pasted == "-" else asked.pasted
    if text is not None and not text.strip():
        raise InputError("--from is empty. Paste the command that starts your llama-server.")
    pasted = read_pasted(text, asked.llama_dir, read_topology(), asked.model)
    for note in pasted.notes:
        report(Notice(note, "note"))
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
