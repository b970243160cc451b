"""Turns the place of every tensor into the layout that a result shows."""

from collections import Counter, defaultdict
from itertools import groupby
from typing import get_args

from rigtune.engine.tuning.llama.findings import CPU, DeviceUse, LayerRun, Layout, Part, PartKind
from rigtune.engine.tuning.llama.placement.load_log import Buffers
from rigtune.engine.tuning.llama.placement.memory import GpuMemory
from rigtune.engine.tuning.llama.placement.resolution import SHARED, Placement
from rigtune.engine.tuning.llama.placement.weights import INPUT
from rigtune.engine.tuning.llama.settings import LlamaSettings

_LOGGED_TOLERANCE = 0.05  # for padding, and for matrices that a build derives as it loads


def layout_of(memory: GpuMemory, settings: LlamaSettings) -> Layout:
    placement = memory.placement(settings)
    layer_count = memory.resolver.weights.layer_count
    held: dict[int, Counter[tuple[PartKind, str]]] = defaultdict(Counter)
    for weight, place in placement.tensors:
        for device, size_bytes in placement.by_device([(place, weight.size_bytes)]).items():
            held[weight.layer][weight.kind, device] += size_bytes
    runs = []
    for _, alike in groupby(range(layer_count), key=lambda layer: set(held[layer])):
        layers = list(alike)
        runs.append(LayerRun(layers[0], len(layers), _parts(sum((held[layer] for layer in layers), Counter()))))
    return Layout(
        devices=_uses(memory, settings, placement),
        layers=runs,
        input=_parts(held[INPUT]),
        output=_parts(held[layer_count]),
        is_estimate=_is_estimate(memory, settings, placement),
    )


def _parts(held: Counter[tuple[PartKind, str]]) -> list[Part]:
    parts = [Part(kind, device, size_bytes) for (kind, device), size_bytes in held.items()]
    return sorted(parts, key=lambda part: get_args(PartKind).index(part.kind))


def _uses(memory: GpuMemory, settings: LlamaSettings, placement: Placement) -> list[DeviceUse]:
    weight_bytes = placement.weight_bytes()
    needed, source = memory.needed_bytes(settings)
    gpus = {gpu.name: gpu for gpu in memory.resolver.build.devices}
    uses = []
    for name in dict.fromkeys([*gpus, *weight_bytes]):  # a rule may name a GPU that --device leaves out
        gpu = gpus.get(name)
        if name != CPU:
            uses.append(
                DeviceUse(
                    name=name,
                    label=gpu.label if gpu else "",
                    weight_bytes=weight_bytes[name],
                    used_bytes=needed[name] if gpu else None,
                    free_bytes=gpu.free_bytes if gpu else None,
                    source=source if gpu else None,
                )
            )
    return [*uses, DeviceUse(name=CPU, weight_bytes=weight_bytes[CPU])]


def _is_estimate(memory: GpuMemory, settings: LlamaSettings, placement: Placement) -> bool:
    """A layout is held against the weights that the server's log puts on each GPU."""
    gpus = memory.resolver.build.devices
    if SHARED in placement.layer_devices:
        return True
    logged = Buffers.of(memory.log_of(settings), gpus).weight_bytes
    if not logged:
        return memory.leaves_it_to_the_server(settings) or (memory.resolver.build.is_ik and len(gpus) > 1)
    resolved = placement.weight_bytes()
    return any(abs(logged[gpu.name] - resolved[gpu.name]) > _LOGGED_TOLERANCE * logged.total() for gpu in gpus)
