"""The layouts worth trying, written as settings: the GPUs' order, each one's layers, and a pattern for the CPU."""

from collections import Counter, defaultdict
from dataclasses import replace

from rigtune.engine.machine.gpus import Gpu
from rigtune.engine.tuning.llama.devices import Device
from rigtune.engine.tuning.llama.findings import CPU, PartKind
from rigtune.engine.tuning.llama.levers.spelling import NO_RULES, RULE_FLAGS
from rigtune.engine.tuning.llama.placement import formula
from rigtune.engine.tuning.llama.placement.filling import Costs, Filling, fill
from rigtune.engine.tuning.llama.placement.links import fastest_first
from rigtune.engine.tuning.llama.placement.memory import GpuMemory, on_gpus_only
from rigtune.engine.tuning.llama.placement.patterns import any_of
from rigtune.engine.tuning.llama.placement.resolution import predicts, shares_every_layer
from rigtune.engine.tuning.llama.placement.weights import INPUT
from rigtune.engine.tuning.llama.settings import ALL_LAYERS, LAYOUT_SETTINGS, LlamaSettings

_MIB = 2**20
_MOST_ROUNDS = 8
_SHARE_PARTS = 100


class Layouts:
    def __init__(self, memory: GpuMemory, cards: list[Gpu]) -> None:
        self._memory = memory
        self._resolver = memory.resolver
        self._build = memory.resolver.build
        self._cards = cards
        self._filled: dict[tuple[LlamaSettings, bool, int], LlamaSettings | None] = {}

    def filled(self, settings: LlamaSettings, by_parts: bool = True) -> LlamaSettings | None:
        """The settings with each GPU filled to its margin, or None if the GPUs have room for nothing."""
        blank = self._blank(settings)
        key = (on_gpus_only(blank), by_parts, self._memory.revision)
        if key not in self._filled:
            self._filled[key] = self._filled_in_best_order(on_gpus_only(blank), by_parts)
        layout = self._filled[key]
        return layout and replace(settings, **{name: getattr(layout, name) for name in LAYOUT_SETTINGS})

    def cached(self, settings: LlamaSettings) -> list[LlamaSettings]:
        """Every expert on the CPU, behind a cache of a tenth of them, or of all the room that is left."""
        gpus = self._gpus(settings)
        blank = self._blank(settings)
        costs = self._costs(blank)
        experts_mib = (sum(costs.whole()) - sum(costs.dense)) // _MIB
        rooms = [self._memory.room_bytes(gpu) for gpu in gpus]
        if (
            not experts_mib
            or min(rooms, default=0) <= 0
            or shares_every_layer(self._resolver.command.as_started(blank))
        ):
            return []
        # The cache is split like the layers, so both go in proportion to each card's room.
        shares = _proportions(rooms, _SHARE_PARTS)
        placed = self._with_gpus(replace(blank, gpu_layers=len(costs.dense), cpu_moe=ALL_LAYERS), gpus, shares)
        needed, _ = self._memory.needed_bytes(placed)
        spare_mib = min(
            (room - needed[gpu.name]) * sum(shares) // share // _MIB
            for gpu, room, share in zip(gpus, rooms, shares, strict=True)
            if share
        )
        # In round figures, so that a small correction of the estimate does not make another candidate.
        spare_mib -= spare_mib % 128
        sizes_mib = {min(spare_mib, experts_mib // 10), min(spare_mib, experts_mib)}
        return [replace(placed, moe_cache_mib=size) for size in sorted(sizes_mib) if size > 0]

    def _filled_in_best_order(self, blank: LlamaSettings, by_parts: bool) -> LlamaSettings | None:
        gpus = self._gpus(blank)
        layout = self._filled_in_order(blank, gpus, by_parts)
        if len(gpus) < 2 or "--device" not in self._build.flags:
            return layout
        if layout and gpus[-1] in self._resolver.gpus(layout):
            return layout
        # The last GPU gets the output, and may be too small for it.
        roomiest = max(reversed(gpus), key=self._memory.room_bytes)
        other = self._filled_in_order(blank, [*(gpu for gpu in gpus if gpu != roomiest), roomiest], by_parts)
        layouts = filter(None, [layout, other])
        return min(layouts, key=lambda each: self._memory.placement(each).weight_bytes()[CPU], default=None)

    def _filled_in_order(self, blank: LlamaSettings, gpus: list[Device], by_parts: bool) -> LlamaSettings | None:
        costs = self._costs(blank)
        is_shared = shares_every_layer(self._resolver.command.as_started(blank))
        limits = {gpu.name: self._memory.room_bytes(gpu) for gpu in gpus}

        def planned(buffer_bytes: Counter[str]) -> LlamaSettings | None:
            rooms = [max(0, limits[gpu.name] - buffer_bytes[gpu.name]) for gpu in gpus]
            filling = fill(costs, [sum(rooms)] if is_shared else rooms, by_parts)
            return self._written(blank, gpus, filling, rooms if is_shared else None) if any(filling.counts) else None

        # A GPU's buffers depend on what it holds, so they are learnt from one filling and set aside for the next.
        layout = planned(Counter())
        buffer_bytes = self._buffer_bytes(layout) if layout else Counter()
        for _ in range(_MOST_ROUNDS):
            layout = planned(buffer_bytes)
            if not layout:
                break
            needed, _source = self._memory.needed_bytes(layout)
            overfull = [name for name, limit in limits.items() if needed[name] > max(0, limit)]
            if not overfull:
                return layout
            found = self._buffer_bytes(layout)
            for name in overfull:
                buffer_bytes[name] = found[name]
        return None

    def _blank(self, settings: LlamaSettings) -> LlamaSettings:
        """With --fit off, the server would no longer choose the context that it chose for the baseline."""
        cleared = replace(settings, **dict.fromkeys(LAYOUT_SETTINGS))
        return replace(
            cleared,
            context=self._memory.context(settings),
            fit="off" if "--fit" in self._build.flags else None,
            override_tensor=NO_RULES if self._resolver.command.value_of(*RULE_FLAGS) else None,
        )

    def _gpus(self, settings: LlamaSettings) -> list[Device]:
        if self._resolver.command.as_started(settings).value_of("--split-mode") == "none":
            return [gpu for gpu in self._resolver.gpus(replace(settings, devices=None)) if gpu in self._build.devices]
        if "--device" not in self._build.flags:
            return self._build.devices
        return fastest_first(self._build.devices, self._cards, self._memory.bus_ids)

    def _costs(self, settings: LlamaSettings) -> Costs:
        dense = [*formula.cache_bytes(self._resolver, settings), 0]
        experts: list[dict[PartKind, int]] = [Counter() for _ in dense]
        can_divide = "--override-tensor" in self._build.flags
        for weight in self._resolver.weights.loaded(predicts(self._resolver.command.as_started(settings))):
            if weight.kind != "dense" and can_divide:
                experts[weight.layer][weight.kind] += weight.size_bytes
            elif weight.layer != INPUT:
                dense[weight.layer] += weight.size_bytes
        return Costs(dense, experts)

    def _buffer_bytes(self, layout: LlamaSettings) -> Counter[str]:
        """What `_costs` leaves out: all but the weights and the KV cache."""
        placement = self._memory.placement(layout)
        caches = zip(placement.layer_devices, formula.cache_bytes(self._resolver, layout), strict=False)
        held = placement.weight_bytes() + placement.by_device(list(caches))
        needed, _ = self._memory.needed_bytes(layout)
        return Counter({name: size_bytes - held[name] for name, size_bytes in needed.items()})

    def _written(
        self, blank: LlamaSettings, gpus: list[Device], filling: Filling, shared_rooms: list[int] | None
    ) -> LlamaSettings:
        counts = list(filling.counts)
        if self._build.is_ik and 1 < sum(counts) <= self._resolver.weights.layer_count:
            last = max(gpu for gpu, count in enumerate(counts) if count)
            counts[last] -= 1  # it leaves the output to the CPU until every layer is on a GPU
        rules = self._rules(filling.on_cpu) or blank.override_tensor
        layout = replace(blank, gpu_layers=sum(counts), override_tensor=rules)
        if shared_rooms:
            return self._with_gpus(layout, gpus, _proportions(shared_rooms, _SHARE_PARTS))
        if "--device" in self._build.flags:
            gpus = [gpu for gpu, count in zip(gpus, counts, strict=True) if count]
            counts = [count for count in counts if count]
        if self._build.is_ik:
            counts = self._resolver.ik_sizes(layout).split_for(self._resolver.gpu_layers(layout), counts)
        return self._with_gpus(layout, gpus, counts)

    def _with_gpus(self, layout: LlamaSettings, gpus: list[Device], shares: list[int]) -> LlamaSettings:
        names = None if gpus == self._resolver.gpus(layout) else ",".join(gpu.name for gpu in gpus)
        return replace(layout, devices=names, tensor_split=",".join(map(str, shares)) if len(gpus) > 1 else None)

    def _rules(self, on_cpu: dict[int, tuple[PartKind, ...]]) -> str:
        layers_of = defaultdict(list)
        for layer, kinds in sorted(on_cpu.items()):
            layers_of[kinds].append(layer)
        ending = "(ch)?exps" if self._resolver.weights.matching("_chexps") else "exps"
        rules = []
        for kinds, layers in layers_of.items():
            matrices = kinds[0] if len(kinds) == 1 else f"({'|'.join(kinds)})"
            rules.append(rf"blk\.{any_of(layers)}\.ffn_{matrices}_{ending}={CPU}")
        return ",".join(rules)


def _proportions(sizes: list[int], parts: int) -> list[int]:
    return [round(parts * size / sum(sizes)) for size in sizes]
