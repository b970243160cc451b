"""Before any trial: builds each back end and its space, sizes the work, and checks that the machine is free for it."""

import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rigtune.engine.architectures import build_plan
from rigtune.engine.base.errors import InputError, MachineBusyError, NotEnoughMemoryError, UnsupportedModelError
from rigtune.engine.base.events import Notice, Progress, Report
from rigtune.engine.base.files import spare_model
from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.cores import choose_cpus
from rigtune.engine.machine.memory.free_memory import read_free_memory
from rigtune.engine.machine.topology import Topology
from rigtune.engine.model.file import ModelFile
from rigtune.engine.runtime.drafts import find_draft
from rigtune.engine.runtime.memory.footprint import footprint, with_room_for
from rigtune.engine.tuning.competition import Competition
from rigtune.engine.tuning.conditions import largest_process, mappers_of
from rigtune.engine.tuning.embedded.backend import EmbeddedBackend
from rigtune.engine.tuning.embedded.gpu_space import GpuSpace, rooms_to_tune
from rigtune.engine.tuning.embedded.space import EmbeddedSpace
from rigtune.engine.tuning.embedded.speculation import speculations
from rigtune.engine.tuning.llama.build import probe
from rigtune.engine.tuning.llama.findings import Layout
from rigtune.engine.tuning.llama.kv_cache import Slots
from rigtune.engine.tuning.llama.placement.summary import layout_of
from rigtune.engine.tuning.llama.running.backend import LlamaBackend
from rigtune.engine.tuning.llama.running.page_cache import Placing
from rigtune.engine.tuning.llama.running.timing import LEAD_IN_TOKENS
from rigtune.engine.tuning.llama.settings import ANSWER_SETTINGS, LlamaSettings
from rigtune.engine.tuning.llama.space import LlamaSpace
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import TuningPlan
from rigtune.engine.tuning.search.experiment import default_budget_seconds
from rigtune.engine.tuning.search.overrides import OverriddenSpace
from rigtune.engine.tuning.search.ranking import NamedBuild
from rigtune.engine.tuning.search.space import AnySpace, Config, Engine, engine_of
from rigtune.engine.tuning.search.trial_runner import Backend
from rigtune.engine.tuning.stages import TrialStage
from rigtune.engine.tuning.workloads.texts import Texts

_GUESSED_LOAD_BYTES_PER_SECOND = 1.2e9
_GUESSED_RUN_SECONDS = 10
_LOOK_SECONDS = 0.3  # at the machine's load, the first time
_WAIT_SECONDS = 2.0


@dataclass
class Prepared:
    spaces: list[AnySpace] = field(default_factory=list)
    backends: dict[Engine, Backend[Any]] = field(default_factory=dict)
    baseline: Config = field(init=False)
    builds: dict[Engine, NamedBuild] = field(default_factory=dict)
    memory_bytes: int = 0
    node_bytes: dict[str, int] = field(default_factory=dict)
    llamas: dict[str | None, LlamaBackend] = field(default_factory=dict)  # by their settings' build
    embedded: EmbeddedBackend | None = None
    cached: Placing = field(default_factory=Placing)
    texts: Texts = field(default_factory=Texts)
    uses_gpu: bool = False
    layout: Layout | None = None  # the baseline's
    clock: Callable[[], float] = time.monotonic  # that the budget runs on

    def plan(self, model: ModelFile, request: TuningRequest, soak_seconds: float) -> TuningPlan:
        stages = Counter[str]()
        seen = {self.baseline}
        for space in self.spaces:
            if space.start not in seen:
                stages[TrialStage.START] += 1
            seen.add(space.start)
            for stage in space.stages():
                new = set(stage.vary(space.start)) - seen
                stages[stage.kind] += len(new)
                seen |= new
        trial_seconds = model.tensor_bytes / _GUESSED_LOAD_BYTES_PER_SECOND + _GUESSED_RUN_SECONDS
        seconds = request.budget_seconds or default_budget_seconds(stages.total(), trial_seconds, soak_seconds)
        return TuningPlan(
            model=model.name,
            synthetic=model.synthetic,
            trials=stages.total(),
            budget_seconds=seconds,
            memory_bytes=self.memory_bytes,
            budget_is_estimate=not request.budget_seconds,
            stages={name: count for name, count in stages.items() if count},
            node_bytes=self.node_bytes,
            goal=request.goal,
            workload=request.workload,
            soak_seconds=soak_seconds,
            layout=self.layout,
        )


def prepare(model: ModelFile, request: TuningRequest, topology: Topology, report: Report) -> Prepared:
    if request.llama and request.sequence_count > request.workload.clients:
        raise InputError(
            f"llama-server is timed on one request, which cannot be compared with the sum of {request.sequence_count} "
            "sequences. Use --parallel 1, a --workload, or --backend embedded."
        )
    prepared = Prepared(texts=Texts.of(request.workload, model))
    if request.llama:
        for start in (request.llama, *(build.settings for build in request.further_builds)):
            _add_llama(prepared, start, model, request, topology, report)
    if request.embedded:
        try:
            _add_embedded(prepared, model, request, topology, report)
        except InputError as error:
            if request.llama:
                report(Notice(f"The embedded engine is left out. {error}"))
            elif isinstance(error, UnsupportedModelError):
                raise InputError(f"{error} Or tune llama.cpp, with --backend llama.cpp.") from error
            elif isinstance(error, NotEnoughMemoryError):
                raise NotEnoughMemoryError(f"{error}{_memory_holder(model)}") from error
            else:
                raise
    if len(topology.allowed_memory_nodes) == 1:
        report(Notice("There is one memory node, so placement offers no choice and is not tried.", "note"))
    return prepared


def _add_embedded(
    prepared: Prepared, model: ModelFile, request: TuningRequest, topology: Topology, report: Report
) -> None:
    assert request.embedded
    plan = build_plan(model)
    start = request.overrides.pinned(request.embedded, request.embedded)
    arrangement = arrange(topology, with_room_for(request.workload.context, plan, start))
    free = read_free_memory()
    rooms = rooms_to_tune(start, report)
    gpus = GpuSpace(plan, topology, free, rooms, request.workload.prompt_tokens, routing_is_real=not model.synthetic)
    needed = footprint(gpus.layout(arrangement.settings).cpu_part, arrangement)
    find_draft(model, plan, start, report)  # so that one that cannot serve is refused before any trial
    dropped: set[str] = set()

    def fits(settings: Settings) -> bool:
        try:
            gpus.layout(settings)
        except InputError as error:
            if settings.placement not in dropped:
                dropped.add(settings.placement)
                report(Notice(f"Not tried: {error}", "note"))
            return False
        return True

    gpu_stages = tuple(gpus.stages())
    space = EmbeddedSpace(
        arrangement.settings, topology, request.workload, fits, gpu_stages, speculations(model, start)
    )
    prepared.spaces.append(OverriddenSpace(space, request.overrides))
    backend = EmbeddedBackend(model, topology, request.workload, report)
    prepared.backends[engine_of(start)] = backend
    prepared.clock = backend.clock
    prepared.embedded = backend
    backend.compares_answers = "kv_type" in request.overrides.tries
    prepared.builds[engine_of(start)] = NamedBuild(f"Rigtune {version('rigtune')}")
    if not request.llama:
        prepared.baseline = space.start
        prepared.memory_bytes = needed.total_bytes
        prepared.node_bytes = {format_ids(nodes): size_bytes for nodes, size_bytes in needed.bound_bytes.items()}


def _add_llama(
    prepared: Prepared,
    start: LlamaSettings,
    model: ModelFile,
    request: TuningRequest,
    topology: Topology,
    report: Report,
) -> None:
    command = request.command_of(start)
    work = request.workload
    free = read_free_memory()
    if start.cpus:
        choose_cpus(topology, start.cpus, None)
    if refused := set(start.memory_policy[1]) - set(topology.allowed_memory_nodes):
        allowed = format_ids(topology.allowed_memory_nodes)
        raise InputError(f"Node {format_ids(refused)} has no memory that may be used. Choose from {allowed}.")
    needed = work.context + LEAD_IN_TOKENS + 2
    slot_context = Slots.of(command).context_of_each(start.context or 0)
    if start.context and needed > slot_context:
        whose = "the context" if slot_context == start.context else "each slot's context"
        raise InputError(f"The tests need {needed} tokens, and {whose} is {slot_context}. Lower -p, -n or -d.")
    if not start.maps_the_file and start.gpu_layers == 0 and model.tensor_bytes > (free.total_bytes or float("inf")):
        sizes = f"{format_bytes(model.tensor_bytes)}, and {format_bytes(free.total_bytes or 0)} is free"
        raise InputError(f"Unmapped, the model needs {sizes}. Leave it mapped.{_memory_holder(model)}")
    build = probe(command)
    if start.gpu_layers == 0:  # the user keeps the model off the GPUs
        build = replace(build, devices=[], listed_devices=[])
    command.fork = "ik" if build.is_ik else None  # which a command that was stored long ago does not say
    backend = LlamaBackend(command, build, model, topology, work, report, prepared.texts, prepared.cached)
    prepared.llamas[start.build] = backend
    space = LlamaSpace(start, command, build, model, topology, free, work, backend.memory, request.overrides.pins)
    asked = request.overrides.asked_values()
    for name, value in asked if not start.build else []:  # another build may lack what the first has
        space.levers.check(name, value, dict(asked))
    backend.compares_answers = any(name in ANSWER_SETTINGS for name, _ in asked)
    space.survey()
    for remark in space.remarks():
        backend.warnings.append(remark)
        report(Notice(remark, "note"))
    prepared.spaces.append(OverriddenSpace(space, request.overrides))
    prepared.backends[engine_of(start)] = backend
    prepared.builds[engine_of(start)] = NamedBuild(f"llama.cpp {start.build or build.version}", command.program)
    if request.further_builds:
        report(Notice(f"{prepared.builds[engine_of(start)].name} is {command.program}.", "note"))
    prepared.uses_gpu |= bool(build.devices)
    if start != request.llama:
        return
    prepared.baseline = start
    prepared.memory_bytes = model.tensor_bytes
    prepared.layout = layout_of(backend.memory, start) if build.devices else None
    if start.memory_policy[1]:
        prepared.node_bytes = {format_ids(start.memory_policy[1]): model.tensor_bytes}


def _memory_holder(model: ModelFile) -> str:
    """Name the process whose end would make a real difference."""
    name, size_bytes = largest_process() or ("", 0)
    return f" {name} holds {format_bytes(size_bytes)}." if size_bytes > max(2**30, model.tensor_bytes / 10) else ""


def wait_for_machine(model: ModelFile, request: TuningRequest, topology: Topology, wait: bool, report: Report) -> None:
    """Other people's processes are named, and never touched."""
    announced = None
    while True:
        competition = Competition(topology)
        time.sleep(_WAIT_SECONDS if announced else _LOOK_SECONDS)
        busiest = competition.busiest()
        obstacle = _obstacle(model, request)
        if obstacle and not wait:
            raise MachineBusyError(f"{obstacle}, which would spoil the trials. End it, or add --wait.")
        if busiest and not wait:
            report(Notice(f"{busiest} is using the CPUs, so trials may be marked. --wait would wait for it."))
            return
        if busiest and not obstacle:
            obstacle = f"{busiest} is using the CPUs"
        if not obstacle:
            return
        if obstacle != announced:
            report(Notice(f"Waiting: {obstacle}.", "note"))
            report(Progress("Waiting for the machine", 0, 1))
        announced = obstacle


def other_work(model: ModelFile, request: TuningRequest, topology: Topology) -> str | None:
    """Say what --wait would wait for now."""
    competition = Competition(topology)
    time.sleep(_LOOK_SECONDS)
    busiest = competition.busiest(running_only=True)
    return _obstacle(model, request) or (busiest and f"{busiest} is using the CPUs")


def _obstacle(model: ModelFile, request: TuningRequest) -> str | None:
    if request.llama and (mappers := mappers_of(model.paths)):
        return f"{', '.join(mappers)} has this model open"
    free_bytes = read_free_memory().total_bytes or 0
    holder, held_bytes = largest_process() or ("", 0)
    if free_bytes < model.tensor_bytes < free_bytes + held_bytes:
        return f"{holder} holds {format_bytes(held_bytes)} that the model needs"
    return None


def check_destination(out: Path) -> None:
    """Refuse now what would otherwise fail, or do harm, after the whole search."""
    folder = next(folder for folder in out.resolve().parents if os.path.exists(folder))  # noqa: PTH110 (never raises)
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK) or out.is_dir():
        raise InputError(f"Cannot write a profile to {out}. Give --out a file in a folder that you can write to.")
    spare_model(out)
