"""Builds with made-up GPUs, and a model that is only a header, for planning layouts without starting anything."""

import math
from pathlib import Path

from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.tuning.llama.build import Build, parse_flags
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.devices import Device
from rigtune.engine.tuning.llama.placement.memory import GpuMemory
from rigtune.engine.tuning.llama.placement.resolution import Resolver
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.llama.space import LlamaSpace
from support.llama import help_of
from support.machines import made_up_machine

MIB = 2**20
GIB = 2**30


def large_model(layers=48, experts=True, more_tensors=(), **numbers):
    """Each layer has 64 MiB of attention, and three matrices of 640 MiB."""
    shapes = {"token_embd.weight": (2**17, 4096), "output.weight": (2**17, 4096)}
    for layer in range(layers):
        shapes[f"blk.{layer}.attn_output.weight"] = (8192, 4096)
        for matrix in ("gate", "up", "down"):
            if experts:
                shapes[f"blk.{layer}.ffn_{matrix}_exps.weight"] = (80, 1024, 4096)
            else:
                shapes[f"blk.{layer}.ffn_{matrix}.weight"] = (81920, 4096)
    shapes |= dict.fromkeys(more_tensors, (8, 8))
    tensors = {
        name: Tensor(name, "F16", shape[::-1], Path("m"), 0, 2 * math.prod(shape)) for name, shape in shapes.items()
    }
    numbers |= {"embedding_length": 4096, "attention.head_count": 32, "attention.head_count_kv": 4}
    if experts:
        numbers |= {"expert_count": 80, "expert_used_count": 5}
    metadata = {"general.architecture": "a"} | {f"a.{key}": value for key, value in numbers.items()}
    return ModelFile((Path("m"),), metadata, tensors)


def space_of(free_mib=(), flags="", dialect="levers", model=None, node_gib=128, pins=None, topology=None, **settings):
    """`flags` are kept options, in their long spellings, with no spaces in a value."""
    options = [f"--{option}".split() for option in f" {flags}".split(" --")[1:]]
    gpus = [Device(f"CUDA{n}", f"Card {n}", mib * MIB, f"CUDA{n}") for n, mib in enumerate(free_mib)]
    build = Build("/nonexistent/llama-server", "1", parse_flags(help_of(dialect)), 8080, gpus, False, gpus)
    command = LlamaCommand(program=build.program, options=options)
    build.adapt(command)
    model = model or large_model()
    free = FreeMemory(2 * node_gib * GIB, {0: node_gib * GIB, 1: node_gib * GIB})
    memory = GpuMemory(Resolver(command, build, model))
    memory.loaded(LlamaSettings(**settings), "llama_context: n_ctx = 32768")
    machine = topology or made_up_machine()
    return LlamaSpace(
        LlamaSettings(**settings), command, build, model, machine, free, Workload(5120), memory, pins or {}
    )


def written(space, settings):
    return " ".join(word for option in space.command.ordered_options(settings) for word in option)
