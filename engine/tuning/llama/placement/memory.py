"""What settings need of each GPU and what each has room for: the formula, corrected by the build and by every trial."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from rigtune.engine.tuning.llama.devices import Device
from rigtune.engine.tuning.llama.findings import MemorySource
from rigtune.engine.tuning.llama.kv_cache import Hyperparameters
from rigtune.engine.tuning.llama.placement import formula, load_log
from rigtune.engine.tuning.llama.placement.fit_tool import FitTool
from rigtune.engine.tuning.llama.placement.resolution import Placement, Resolver, shares_every_layer
from rigtune.engine.tuning.llama.running.observation import LoggedSizes
from rigtune.engine.tuning.llama.settings import BUFFER_SETTINGS, LAYOUT_SETTINGS, LlamaSettings

_MIB = 2**20
_MARGIN_BYTES = 768 * _MIB  # for what the driver and the kernels take once the server works
_MARGIN_SHARE = 1 / 8  # of a small GPU
_BACK_OFF_SHARE = 0.04  # of a GPU's memory, after it first runs out. It doubles each time


@dataclass(frozen=True)
class _Reading:
    """What the build said of one set of settings."""

    settings: LlamaSettings
    source: MemorySource
    used_bytes: Counter[str]
    log: str = ""


class GpuMemory:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.sizes = LoggedSizes()  # of the first server that loaded
        self.revision = 0  # rises whenever something is learnt
        self.bus_ids: dict[str, str] = {}
        self._readings: dict[tuple[LlamaSettings, MemorySource], _Reading] = {}
        self._tool_compute_bytes: dict[LlamaSettings, Counter[str]] = {}
        self._fitted: dict[LlamaSettings, LlamaSettings] = {}
        self._ran_out: dict[str, list[LlamaSettings]] = {}  # by GPU

    @cached_property
    def _tool(self) -> FitTool | None:
        return FitTool.beside(self.resolver.command, str(self.resolver.model.paths[0]))

    def ask(self, settings: LlamaSettings) -> None:
        """Put the settings to the fit tool. No server may be running, since the tool opens the GPUs too."""
        if not self._tool:
            return
        self.revision += 1
        if self.leaves_it_to_the_server(settings) and (fitted := self._tool.fitted(settings)):
            self._fitted[on_gpus_only(settings)] = fitted
        explicit = self._explicit(settings)
        if answer := self._tool.used_bytes(explicit):
            self._readings[on_gpus_only(settings), "fit tool"] = _Reading(explicit, "fit tool", answer[0])
            self._tool_compute_bytes[explicit] = answer[1]

    def loaded(self, settings: LlamaSettings, log: str) -> None:
        self.revision += 1
        if self.sizes == LoggedSizes():
            self.sizes = LoggedSizes.of(log)
        self.bus_ids |= load_log.bus_ids(log)
        if used := load_log.Buffers.of(log, self.resolver.build.devices).used_bytes:
            self._readings.pop((on_gpus_only(settings), "load log"), None)  # so that the latest is last
            self._readings[on_gpus_only(settings), "load log"] = _Reading(settings, "load log", used, log)

    def failed(self, settings: LlamaSettings, log: str) -> list[Device]:
        """Return the GPUs that ran out of memory, if that is why."""
        gpus = load_log.exhausted(log, self.resolver.build.devices)
        self.revision += 1
        for gpu in gpus:
            self._ran_out.setdefault(gpu.name, []).append(settings)
        return gpus

    def sure_to_run_out(self, settings: LlamaSettings) -> Device | None:
        """A GPU that has run out under settings with the same buffers, and that these ask more of."""
        if not self.has_run_out or self.log_of(settings) or self.leaves_it_to_the_server(settings):
            return None
        for gpu in self.resolver.build.devices:
            for failed in self._ran_out.get(gpu.name, []):
                is_alike = all(getattr(failed, name) == getattr(settings, name) for name in BUFFER_SETTINGS)
                if is_alike and self.needed_bytes(settings)[0][gpu.name] > self.needed_bytes(failed)[0][gpu.name] > 0:
                    return gpu
        return None

    def lost_devices(self, settings: LlamaSettings, log: str) -> list[Device]:
        """A server starts without an RPC device that has gone, and its speed is then that of another layout."""
        if "using device" not in log and "buffer size" not in log:  # its log level says nothing of devices
            return []
        used = "\n".join(line for line in log.splitlines() if "using device" in line)
        remote = [gpu for gpu in self.resolver.gpus(settings) if gpu.is_remote]
        return [gpu for gpu in remote if (gpu.label or gpu.name) not in used]

    def context(self, settings: LlamaSettings) -> int | None:
        """The one that the server chose, where the settings leave that to it."""
        fitted = [other.context for other in self._fitted.values()]
        trained = Hyperparameters(self.resolver.model).get("context_length")
        return next(filter(None, [settings.context, self.sizes.context, *fitted, trained]), None)

    def leaves_it_to_the_server(self, settings: LlamaSettings) -> bool:
        """Whether --fit places the tensors. llama.cpp's is on by default, and gives way to any flag that places one."""
        if self.resolver.build.is_ik:
            return settings.fit == "on"
        is_on = settings.fit != "off" and "--fit" in self.resolver.build.flags
        return is_on and settings.gpu_layers is None and not (settings.tensor_split or self.resolver.rules(settings))

    def placement(self, settings: LlamaSettings) -> Placement:
        return self.resolver.place(self._explicit(settings), self.log_of(settings))

    def log_of(self, settings: LlamaSettings) -> str:
        reading = self._readings.get((on_gpus_only(settings), "load log"))
        return reading.log if reading else ""

    def needed_bytes(self, settings: LlamaSettings) -> tuple[Counter[str], MemorySource]:
        if reading := self._readings.get((on_gpus_only(settings), "load log")):
            return reading.used_bytes, "load log"
        needed = self._by_formula(settings, with_draft=True)
        excess, source = self._excess_bytes(settings)
        return Counter({name: size_bytes + excess[name] for name, size_bytes in needed.items()}), source

    def room_bytes(self, gpu: Device) -> int:
        """Its free memory less a margin, or what a server was seen to get. Running out lowers it."""
        room_bytes = gpu.free_bytes - self._margin_bytes(gpu)
        seen = [reading.used_bytes[gpu.name] for reading in self._readings.values() if reading.source == "load log"]
        # Settings that need more than there is say nothing of the estimate.
        failed = [self.needed_bytes(settings)[0][gpu.name] for settings in self._ran_out.get(gpu.name, [])]
        failed = [size_bytes for size_bytes in failed if 0 < size_bytes <= max([gpu.free_bytes, *seen])]
        if not failed:
            return max([room_bytes, *seen])
        ceiling_bytes = min(failed) - round(_BACK_OFF_SHARE * 2 ** (len(failed) - 1) * gpu.free_bytes)
        safe = [size_bytes for size_bytes in seen if size_bytes < min(failed)]
        return max([min(room_bytes, ceiling_bytes), *safe])

    @property
    def has_run_out(self) -> bool:
        return bool(self._ran_out)

    def fits(self, settings: LlamaSettings, beside: LlamaSettings) -> bool:
        """Whether each GPU has room for them, or is asked for no more than by the settings `beside`."""
        needed, _ = self.needed_bytes(settings)
        before, _ = self.needed_bytes(beside)
        gpus = self.resolver.build.devices
        return all(needed[gpu.name] <= max(before[gpu.name], self.room_bytes(gpu)) for gpu in gpus)

    def _margin_bytes(self, gpu: Device) -> int:
        """The command's own margin for --fit counts, since it may leave room for other programs."""
        command = self.resolver.command
        gpus = self.resolver.build.devices
        margin_bytes = min(_MARGIN_BYTES, round(_MARGIN_SHARE * gpu.free_bytes))
        asked = (command.value_of("--fit-target", "--fit-margin") or "").replace("/", ",").split(",")
        own = asked[min(gpus.index(gpu), len(asked) - 1)]
        if own.isdecimal():
            margin_bytes = int(own) * _MIB
        if gpu == next((other for other in gpus if not other.is_remote), None):
            margin_bytes += formula.projector_bytes(command)
        return margin_bytes

    def _explicit(self, settings: LlamaSettings) -> LlamaSettings:
        settings = self._fitted.get(on_gpus_only(settings), settings)
        return replace(settings, context=self.context(settings))

    def _by_formula(self, settings: LlamaSettings, with_draft: bool) -> Counter[str]:
        placement = self.placement(settings)
        explicit = self._explicit(settings)
        used = formula.used_bytes(self.resolver, explicit, placement, self.sizes.logit_rows)
        return used + formula.draft_bytes(self.resolver, explicit, placement) if with_draft else used

    def _excess_bytes(self, settings: LlamaSettings) -> tuple[Counter[str], MemorySource]:
        """By how much the formula fell short, or over, for the settings that are most like these."""
        usable = [reading for reading in reversed(self._readings.values()) if self._is_comparable(reading)]
        logged = [reading for reading in usable if reading.source == "load log"]
        asked = [reading for reading in usable if reading.source == "fit tool"]
        excess = Counter[str]()
        source: MemorySource = "formula"
        for reading in logged[:1]:  # other buffers may differ, so only a shortfall carries over
            excess = +self._excess_of(reading)
        for reading in _with_like_buffers(asked, settings, ("micro_batch", "flash_attention"))[:1]:
            excess = self._excess_of(reading)
            source = "fit tool"
        for reading in _with_like_buffers(logged, settings, BUFFER_SETTINGS)[:1]:
            excess = Counter({**excess, **self._excess_of(reading)})
            source = "corrected formula"
        return excess, source

    def _is_comparable(self, reading: _Reading) -> bool:
        """The formula can be held against it only if it is known where each tensor went."""
        settings = reading.settings
        if shares_every_layer(self.resolver.command.as_started(settings)):
            return False
        return not self.leaves_it_to_the_server(settings) or on_gpus_only(settings) in self._fitted

    def _excess_of(self, reading: _Reading) -> Counter[str]:
        used = reading.used_bytes.copy()
        if reading.source == "fit tool":
            output = self.placement(reading.settings).layer_devices[-1]
            used[output] -= self._spare_logit_bytes(reading.settings, output)
        estimated = self._by_formula(reading.settings, with_draft=reading.source == "load log")
        return Counter({name: size_bytes - estimated[name] for name, size_bytes in (+used).items()})

    def _spare_logit_bytes(self, settings: LlamaSettings, output: str) -> int:
        """The tool plans logits for a whole micro-batch, where a server may keep a row for each slot."""
        options = self.resolver.cache_options(settings)
        model = self.resolver.model
        spare_bytes = formula.logit_bytes(model, options.micro_batch, None)
        spare_bytes -= formula.logit_bytes(model, options.micro_batch, self.sizes.logit_rows)
        # Logits reuse the layers' buffer, which stays.
        beyond_bytes = self._tool_compute_bytes[settings][output] - formula.compute_bytes(model, options)
        return min(spare_bytes, max(0, beyond_bytes))


def _with_like_buffers(readings: list[_Reading], settings: LlamaSettings, names: tuple[str, ...]) -> list[_Reading]:
    return [each for each in readings if all(getattr(each.settings, name) == getattr(settings, name) for name in names)]


def on_gpus_only(settings: LlamaSettings) -> LlamaSettings:
    """The settings without those, such as threads, that take nothing of a GPU."""
    return LlamaSettings(**{name: getattr(settings, name) for name in (*LAYOUT_SETTINGS, *BUFFER_SETTINGS)})
