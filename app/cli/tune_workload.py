"""Turns `--workload`, `-p`, `-n` and `-d` into tests that fit the model and the server."""

from dataclasses import dataclass

import msgspec

from rigtune.engine.base.events import Notice, Report
from rigtune.engine.base.units import counted
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.llama.build import probe
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.kv_cache import Hyperparameters, Slots
from rigtune.engine.tuning.workloads.presets import SPARE_TOKENS, cut_to, with_clients, workload_named


@dataclass(frozen=True)
class Server:
    """A command of the user's, whose slots and context are kept."""

    command: LlamaCommand
    context: int | None

    def slots(self) -> Slots:
        if self.command.value_of("--parallel", "-np") or "--kv-unified" in probe(self.command).flags:
            return Slots.of(self.command)
        return Slots(1)  # builds from before the unified cache, and ik_llama.cpp


def fitted_workload(
    name: str,
    typed: dict[str, int],
    clients: int | None,
    context: int | None,
    servers: list[Server],
    model: ModelFile,
    report: Report,
) -> Workload:
    """`context` is each client's, if one was given. Lengths that were `typed` stand, whether they fit or not."""
    wanted = msgspec.structs.replace(workload_named(name, model), **typed)
    wanted = with_clients(wanted, clients or wanted.clients)
    trained_context = Hyperparameters(model).get("context_length") or wanted.context + SPARE_TOKENS
    workload = cut_to(wanted, context or trained_context)
    for server in servers:
        slots = server.slots()
        whole_context = server.context or trained_context
        workload = cut_to(workload, slots.context_of_each(whole_context))
        room = whole_context // (workload.context + SPARE_TOKENS) if slots.unified else slots.count
        workload = with_clients(workload, max(1, min(workload.clients, slots.count, room)))
    workload = msgspec.structs.replace(workload, **typed)

    if workload.context < wanted.context:
        lengths = f"a prompt of {workload.prompt_tokens} at depth {workload.depth}"
        report(Notice(f"The workload needs a context of {wanted.context} tokens, and is cut to {lengths}."))
    if workload.clients < wanted.clients:
        room_for = counted(workload.clients, "client")
        report(Notice(f"The server has room for {room_for} of the workload's {wanted.clients}. Raise -np or -c."))
    return workload
