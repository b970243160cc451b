"""Finds the device of every tensor from a server's options, as its build would."""

import re
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

import numpy as np

from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.devices import Device
from rigtune.engine.tuning.llama.findings import CPU
from rigtune.engine.tuning.llama.kv_cache import CacheOptions, Slots
from rigtune.engine.tuning.llama.placement import ik
from rigtune.engine.tuning.llama.placement.rules import Rule, buffers_by_name, rules_of
from rigtune.engine.tuning.llama.placement.weights import INPUT, Weight, Weights
from rigtune.engine.tuning.llama.settings import ALL_LAYERS, DEFAULT_MICRO_BATCH, LlamaSettings

ASSUMED_CONTEXT = 4096  # for a plan, before any server has chosen one
SHARED = "all GPUs"  # the device of a tensor that the split mode cuts up


@dataclass(frozen=True)
class Placement:
    shares: dict[str, float]  # by each GPU in use, in the server's order, its part of whatever is SHARED
    layer_devices: list[str]  # which hold each layer's KV cache. The output is last
    tensors: list[tuple[Weight, str]]

    def by_device(self, sizes: list[tuple[str, int]]) -> Counter[str]:
        totals = Counter[str]()
        for device, size_bytes in sizes:
            totals[device] += size_bytes
        shared_bytes = totals.pop(SHARED, 0)
        for device, share in self.shares.items():
            totals[device] += round(share * shared_bytes)
        return +totals

    def weight_bytes(self) -> Counter[str]:
        return self.by_device([(device, weight.size_bytes) for weight, device in self.tensors])


class Resolver:
    def __init__(self, command: LlamaCommand, build: Build, model: ModelFile) -> None:
        self.command = command
        self.build = build
        self.model = model
        self.weights = Weights(model)

    def place(self, settings: LlamaSettings, log: str = "") -> Placement:
        """The `log` of a server with these settings has the sizes by which ik_llama.cpp dealt its layers."""
        started = self.command.as_started(settings)
        gpus = self.gpus(settings)
        bounds = self._bounds(gpus, settings.tensor_split)
        on_gpus = self.gpu_layers(settings) if gpus else range(0)
        shares_layers = shares_every_layer(started) and len(gpus) > 1
        rules = self.rules(settings)
        if not self.build.is_ik:
            dealt = [bisect_right(bounds, np.float32(n) / np.float32(len(on_gpus))) for n in range(len(on_gpus))]
        elif on_gpus:
            sizes = ik.LayerSizes.logged(log, self.weights.layer_count) or self.ik_sizes(settings)
            dealt = sizes.deal(on_gpus, bounds)
            rules += ik.logged_rules(log) if settings.fit == "on" else []
            counted_as = [len(gpus) - 1] * on_gpus.start + dealt  # the CPU's layers count as the last GPU's
            rules += ik.cpu_moe_rules(_cpu_moe(started), self.weights, counted_as, 1 if shares_layers else len(gpus))
        else:  # it then ignores the rules
            dealt = []
            rules = []

        layer_devices = [CPU] * (self.weights.layer_count + 1)
        for layer, number in zip(on_gpus, dealt, strict=True):
            layer_devices[layer] = SHARED if shares_layers else gpus[number].name
        shares = Counter[str]()
        for gpu, share in zip(gpus, np.diff([0, *bounds]).tolist(), strict=True):
            shares[gpu.name] += share
        return Placement(dict(shares), layer_devices, self._tensors(layer_devices, rules, predicts(started)))

    def rules(self, settings: LlamaSettings) -> list[Rule]:
        """In the order in which they count. ik_llama.cpp's -ncmoe depends on the layers, and comes after them."""
        options = self.command.ordered_options(settings)
        if self.build.is_ik:
            options = [option for option in options if option[0] == "--override-tensor"]
        return [rule for option in options for rule in rules_of(option)]

    def gpus(self, settings: LlamaSettings) -> list[Device]:
        """Those among which -ts divides the layers."""
        started = self.command.as_started(settings)
        gpus = self.build.listed_devices
        if names := started.value_of("--device"):
            known = {device.name: device for device in gpus}
            gpus = [known[name] for name in names.split(",") if name in known]
        if started.value_of("--split-mode") == "none":
            main = started.value_of("--main-gpu") or "0"
            return gpus[int(main) :][:1] if main.isdecimal() else []
        return gpus

    def gpu_layers(self, settings: LlamaSettings) -> range:
        """llama.cpp counts back from the output. ik_llama.cpp counts back from the last layer, and then adds it."""
        count = ALL_LAYERS if settings.gpu_layers is None else settings.gpu_layers
        stop = self.weights.layer_count + 1
        if self.build.is_ik and count < stop:
            stop -= 1
        return range(max(0, stop - count), stop)

    def cache_options(self, settings: LlamaSettings) -> CacheOptions:
        started = self.command.as_started(settings)
        if "--swa-full" in self.build.flags:
            full_windows = bool(started.value_of("--swa-full"))
        else:  # ik_llama.cpp keeps the whole context unless it is asked not to
            full_windows = not started.value_of("--swa-compress")
        return CacheOptions(
            context=settings.context or ASSUMED_CONTEXT,
            slots=Slots.of(started),
            micro_batch=settings.micro_batch or DEFAULT_MICRO_BATCH,
            key_type=started.value_of("--cache-type-k", "-ctk") or "f16",
            value_type=started.value_of("--cache-type-v", "-ctv") or "f16",
            full_windows=full_windows,
            flash_attention=settings.flash_attention != "off",
        )

    def ik_sizes(self, settings: LlamaSettings) -> ik.LayerSizes:
        return ik.LayerSizes.estimated(self.model, self.weights, self.cache_options(settings))

    def device_of(self, buffer: str) -> str:
        if re.fullmatch(r"CPU.*|.*_Host", buffer):
            return CPU
        return next((device.name for device in self.build.listed_devices if device.buffer == buffer), buffer)

    def _bounds(self, gpus: list[Device], tensor_split: str | None) -> list[np.float32]:
        """The running sums of the GPUs' shares, in the server's own precision: a layer often falls right on one."""
        given = [float(share) for share in tensor_split.split(",")] if tensor_split else []
        shares = (given + [0.0] * len(gpus))[: len(gpus)]
        if not any(shares):
            margin_bytes = ik.MARGIN_BYTES if self.build.is_ik else 0
            shares = [max(0, gpu.free_bytes - margin_bytes) for gpu in gpus]
        sums = np.cumsum(shares if any(shares) else [1] * len(gpus), dtype=np.float32)
        return list(sums / sums[-1]) if gpus else []

    def _tensors(self, layer_devices: list[str], rules: list[Rule], predicts: bool) -> list[tuple[Weight, str]]:
        buffers = buffers_by_name(rules, self.weights)
        devices = {buffer: self.device_of(buffer) for buffer in set(buffers.values())}
        tensors = []
        held = set()
        for weight in self.weights.loaded(predicts):
            if weight.name in buffers:
                device = devices[buffers[weight.name]]
            else:
                device = CPU if weight.layer == INPUT else layer_devices[weight.layer]
            # A device holds one copy of a tensor that is used twice. ik_llama.cpp gives a GPU's output its own.
            is_copied = self.build.is_ik and device != CPU and weight.layer == self.weights.layer_count
            if is_copied or (weight.name, device) not in held:
                tensors.append((weight, device))
            held.add((weight.name, device))
        return tensors


def shares_every_layer(started: LlamaCommand) -> bool:
    return started.value_of("--split-mode") not in (None, "none", "layer")


def predicts(started: LlamaCommand) -> bool:
    """Whether it speculates with the model's own last layers."""
    return any(option[0] == "--spec-type" and "mtp" in option[-1] for option in started.options)


def _cpu_moe(started: LlamaCommand) -> int:
    """In ik_llama.cpp the last of these flags counts."""
    value = started.value_of("--cpu-moe", "--n-cpu-moe") or "0"
    return int(value) if value.isdecimal() else ALL_LAYERS
