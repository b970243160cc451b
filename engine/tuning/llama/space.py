"""The llama-server settings worth trying, among those that the build has and that leave answers as they are."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from rigtune.engine.base.declarations import declarations_of
from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.base.phase import Phase
from rigtune.engine.machine.cores import choose_cpus, grouped
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.machine.topology import Core, Topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import SPELLINGS, LlamaCommand
from rigtune.engine.tuning.llama.findings import CPU
from rigtune.engine.tuning.llama.kv_cache import Slots
from rigtune.engine.tuning.llama.levers.choices import Levers
from rigtune.engine.tuning.llama.levers.spelling import DRAFT_FLAGS, SPECULATION_FLAGS
from rigtune.engine.tuning.llama.placement.layouts import Layouts
from rigtune.engine.tuning.llama.placement.memory import GpuMemory
from rigtune.engine.tuning.llama.placement.rules import idle_rules
from rigtune.engine.tuning.llama.settings import BUFFER_SETTINGS, DEFAULT_MICRO_BATCH, LAYOUT_SETTINGS, LlamaSettings
from rigtune.engine.tuning.search.space import BOTH_PHASES, Stage, ThreadCounts, thread_stages
from rigtune.engine.tuning.stages import TrialStage

Vary = Callable[[LlamaSettings], list[LlamaSettings]]

_DEFAULT_BATCH = 2048
_MICRO_BATCHES = (512, 256, 1024, 2048, 128, 4096)
_GPU_MICRO_BATCHES = (512, 2048, 4096)
_CPU_SHARES = (0.0, 0.5, 0.95)
_USABLE_SHARE = 0.92  # of free memory: the KV cache and buffers need the rest
_MOST_NODES_TRIED_ALONE = 4


@dataclass(frozen=True)
class LlamaSpace:
    start: LlamaSettings
    command: LlamaCommand
    build: Build
    model: ModelFile
    topology: Topology
    free: FreeMemory
    workload: Workload
    memory: GpuMemory  # which learns from each trial
    pins: Mapping[str, str | None] = field(default_factory=dict)

    @cached_property
    def levers(self) -> Levers:
        return Levers(self.command, self.build, self.model, self.workload)

    @cached_property
    def _layouts(self) -> Layouts:
        return Layouts(self.memory, self.topology.gpus)

    def stages(self) -> list[Stage[LlamaSettings]]:
        levers = self.levers
        with_room = self._with_room
        return [
            Stage(TrialStage.START, lambda settings: [self._with_usual_threads(settings)], BOTH_PHASES),
            Stage(TrialStage.START, with_room(self.usual_batch), (Phase.PROMPT,)),
            Stage(TrialStage.GPU, self.gpu_layouts),
            Stage(TrialStage.GPU, self.refined_layouts),
            Stage(TrialStage.GPU, with_room(levers.split_modes)),
            Stage(TrialStage.GPU, self.cache_shares, (Phase.DECODE,)),
            Stage(TrialStage.PLACEMENT, self.placements),
            Stage(TrialStage.LOAD_MODE, self.load_modes),
            *thread_stages(self.thread_counts, self.with_threads),
            Stage(TrialStage.SPECULATION, with_room(levers.speculations)),
            Stage(TrialStage.SPECULATION, levers.draft_lengths, (Phase.DECODE,)),
            Stage(TrialStage.CORES, self.core_sets),
            Stage(TrialStage.BATCH, self.batches, (Phase.PROMPT,)),
            Stage(TrialStage.OFFLOADING, self.offload_batches, (Phase.PROMPT,)),
            Stage(TrialStage.FLASH_ATTENTION, with_room(self.flash_attention)),
            Stage(TrialStage.KERNELS, with_room(levers.repackings)),
            Stage(TrialStage.KERNELS, with_room(levers.latent_attentions)),
            Stage(TrialStage.KERNELS, with_room(levers.fusions)),
            Stage(TrialStage.POLLING, self.polls),
            Stage(TrialStage.LAZY_LOADING, self.lazy_modes),
        ]

    def survey(self) -> None:
        """Ask the build what the baseline and each micro-batch need of the GPUs, while no server holds them."""
        if not self.build.devices:
            return
        self.memory.ask(self.start)
        for sized in self._sized(self.start) if self._places_layers() else []:
            if layout := self._layouts.filled(sized):
                self.memory.ask(layout)

    def remarks(self) -> list[str]:
        resolver = self.memory.resolver
        remarks = idle_rules(resolver.rules(self.start), resolver.weights)
        if self.build.devices and (pinned := self._pinned_layout()):
            remarks.append(f"With {pinned[0]} pinned, no other layout of the GPUs is tried.")
        if not self._fits(None):
            remarks.append("The model is larger than free memory, so it stays mapped: other load modes would swap.")
        return remarks

    def phase_key(self, settings: LlamaSettings, phase: Phase) -> Hashable:
        if phase == Phase.PROMPT:
            batch_threads = settings.batch_threads or settings.threads
            return replace(settings, threads=None, batch_threads=batch_threads, draft_tokens=None)
        if self.command.as_started(settings).value_of(*SPECULATION_FLAGS, *DRAFT_FLAGS):
            return replace(settings, batch=None, micro_batch=None)  # a draft is checked as a batch
        return replace(settings, batch_threads=None, batch=None, micro_batch=None, offload_batch=None)

    def with_threads(self, settings: LlamaSettings, threads: int | None, batch_threads: int | None) -> LlamaSettings:
        return replace(settings, threads=threads, batch_threads=batch_threads or threads)

    def full_context_tokens(self, settings: LlamaSettings) -> int:
        """VRAM that suffices for a short test can run out in a long conversation."""
        risky = (*LAYOUT_SETTINGS, *BUFFER_SETTINGS, "offload_batch")
        changed = any(getattr(settings, name) != getattr(self.start, name) for name in risky)
        if not (self.build.devices and changed):
            return 0
        sizes = self.memory.sizes
        return sizes.slot_context or Slots.of(self.command).context_of_each(sizes.context or settings.context or 0)

    def usual_batch(self, settings: LlamaSettings) -> list[LlamaSettings]:
        smallest = min(settings.micro_batch or DEFAULT_MICRO_BATCH, settings.batch or _DEFAULT_BATCH)
        usual = self._micro_batches((DEFAULT_MICRO_BATCH, 256, 128, 64, 32))[:1]
        return [_with_micro_batch(settings, size) for size in usual if size > smallest]

    def batches(self, settings: LlamaSettings) -> list[LlamaSettings]:
        if self._places_layers():  # then it shares the VRAM, and was swept with the layers
            return []
        candidates = [_with_micro_batch(settings, size) for size in self._micro_batches(_MICRO_BATCHES)]
        if self.workload.prompt_tokens > (settings.batch or _DEFAULT_BATCH):
            candidates.append(replace(settings, batch=2 ** (self.workload.prompt_tokens - 1).bit_length()))
        return candidates

    def gpu_layouts(self, settings: LlamaSettings) -> list[LlamaSettings]:
        if not self._places_layers():
            return []
        candidates = []
        for sized in self._sized(settings):
            if layout := self._layouts.filled(sized):
                candidates.append(layout)
            if self._has("moe_cache_mib") and "moe_cache_mib" not in self.pins:
                candidates += self._layouts.cached(sized)
        return candidates

    def refined_layouts(self, settings: LlamaSettings) -> list[LlamaSettings]:
        """As the trials so far have corrected the estimate, and with no layer's experts divided."""
        if not self._places_layers():
            return []
        layouts = [self._layouts.filled(settings, by_parts) for by_parts in (True, False)]
        if self.memory.has_run_out:
            layouts += self.gpu_layouts(settings)
        return list(dict.fromkeys(filter(None, layouts)))

    def offload_batches(self, settings: LlamaSettings) -> list[LlamaSettings]:
        """Only weights in host memory have a choice."""
        if not self.build.devices:
            return []
        tensors = self.memory.placement(settings).tensors
        on_host = any(device == CPU and weight.layer >= 0 for weight, device in tensors)
        return self.levers.offload_batches(settings) if on_host else []

    def polls(self, settings: LlamaSettings) -> list[LlamaSettings]:
        return [] if self.memory.sizes.uses_openmp else self.levers.polls(settings)

    def cache_shares(self, settings: LlamaSettings) -> list[LlamaSettings]:
        if not settings.moe_cache_mib or not self._has("moe_cache_cpu_share"):
            return []
        return [replace(settings, moe_cache_cpu_share=share) for share in _CPU_SHARES]

    def placements(self, settings: LlamaSettings) -> list[LlamaSettings]:
        topology = self.topology
        # Binding a whole process to host nodes can keep CUDA from starting where a GPU's memory is a node.
        if len(topology.allowed_memory_nodes) < 2 or any(gpu.memory_node is not None for gpu in topology.gpus):
            return []
        cores = [cpu.core for cpu in choose_cpus(topology, "physical", None).order if cpu.sibling == 0]

        def on(part: list[Core], numa: str | None, mode: str | None) -> LlamaSettings | None:
            nodes = {topology.nearest_memory(core.node, topology.allowed_memory_nodes) for core in part}
            cpus = {cpu for core in part for cpu in core.cpus} & set(topology.allowed_cpus)
            placed = replace(
                settings,
                cpus=format_ids(cpus) if len(part) < len(cores) else None,
                memory=mode and f"{mode if len(nodes) > 1 else 'bind'}:{format_ids(nodes)}",
                numa=numa,
            )
            fits = len(part) == len(cores) or self._fits(placed)
            return self._with_usual_threads(placed) if fits else None

        sockets = grouped(cores, lambda core: core.package)
        nodes = grouped(cores, lambda core: core.node)
        alone = sockets + (nodes if len(nodes) <= _MOST_NODES_TRIED_ALONE else nodes[:1])
        # distribute pins threads to every node, even to those that a cpuset forbids.
        whole_machine = len(cores) == len(topology.cores)
        candidates = [on(cores, "distribute", mode) for mode in (None, "interleave") if whole_machine]
        candidates += [on(part, "numactl", "interleave") for part in alone if len(part) < len(cores)]
        candidates += [on(cores, "numactl", "interleave"), on(cores, None, None)]
        return list(filter(None, candidates))

    def load_modes(self, settings: LlamaSettings) -> list[LlamaSettings]:
        if settings.load_mode in ("mlock", "mmap+mlock"):  # locking is the user's choice, and is kept
            modes = ["mlock", "mmap+mlock"]
        else:
            modes = ["mmap", "none"]
            if self._has("load_mode") or "--direct-io" in self.build.flags:
                modes.append("dio")
        candidates = [replace(settings, load_mode=mode) for mode in modes if mode != (settings.load_mode or "mmap")]
        candidates = [other for other in candidates if other.maps_the_file or self._fits(other)]
        if settings.numa == "distribute" and not settings.memory:
            # One thread reads an unmapped model, so without a policy it would all land on one node.
            everywhere = f"interleave:{format_ids(self.topology.allowed_memory_nodes)}"
            candidates += [replace(other, memory=everywhere) for other in candidates if not other.maps_the_file]
        return candidates

    def core_sets(self, settings: LlamaSettings) -> list[LlamaSettings]:
        """Hold the threads to cores of their own, spread over the L3 domains, and to the fast cores alone."""
        if settings.numa in ("distribute", "isolate"):  # which override any mask
            return []
        order = choose_cpus(self.topology, settings.cpus or "smt", None).order
        needed = max(settings.threads or 0, settings.batch_threads or 0)
        candidates = []
        if 0 < needed < len(order):
            candidates.append(replace(settings, cpus=format_ids(cpu.id for cpu in order[:needed])))
        fast = [cpu.id for cpu in order if cpu.sibling == 0 and not cpu.core.efficiency]
        if fast and any(cpu.core.efficiency for cpu in order):
            candidates.append(self.with_threads(replace(settings, cpus=format_ids(fast)), len(fast), len(fast)))
        return candidates

    def flash_attention(self, settings: LlamaSettings) -> list[LlamaSettings]:
        value_type = self.command.as_started(settings).value_of("--cache-type-v")
        quantised_values = value_type not in (None, "f16", "bf16", "f32")
        if not self._has("flash_attention") or quantised_values:  # which need it on
            return []
        return [replace(settings, flash_attention=state) for state in ("on", "off")]

    def lazy_modes(self, settings: LlamaSettings) -> list[LlamaSettings]:
        has_tables = any("embd" in name and name != "token_embd.weight" for name in self.model.tensors)
        if not (self._has("lazy_mode") and has_tables and settings.maps_the_file):
            return []
        return [replace(settings, lazy_mode=mode) for mode in ("on", "off") if mode == "on" or self._fits(settings)]

    def _with_usual_threads(self, settings: LlamaSettings) -> LlamaSettings:
        threads = self.thread_counts(settings).physical
        return self.with_threads(settings, threads, threads)

    def thread_counts(self, settings: LlamaSettings) -> ThreadCounts:
        allowed = set(self.topology.allowed_cpus)
        cpus = format_ids(allowed.intersection(parse_ids(settings.cpus or "")) or allowed)
        return ThreadCounts.of(choose_cpus(self.topology, cpus, None), self.topology.cpu_quota)

    def _has(self, name: str) -> bool:
        return SPELLINGS[name][0] in self.build.flags

    def _places_layers(self) -> bool:
        return bool(self.build.devices) and not self._pinned_layout()

    def _pinned_layout(self) -> list[str]:
        """The pinned settings that a new layout would have to change."""
        values = {name: self.pins[name] or getattr(self.start, name) for name in LAYOUT_SETTINGS if name in self.pins}
        if values.get("moe_cache_mib") in (None, 0, "0"):
            values.pop("moe_cache_mib", None)
        return [name for name in values if name not in ("context", "moe_cache_cpu_share")]

    def _sized(self, settings: LlamaSettings) -> list[LlamaSettings]:
        """With each micro-batch that is worth its share of the GPUs' memory."""
        sizes = [] if "micro_batch" in self.pins else self._micro_batches(_GPU_MICRO_BATCHES)
        return [_with_micro_batch(settings, size) for size in sizes] or [settings]

    def _with_room(self, vary: Vary) -> Vary:
        """Its candidates may need more memory. Each then gets a layout that fits, or is left out."""

        def placed(settings: LlamaSettings, candidate: LlamaSettings) -> LlamaSettings | None:
            pinned = self.pins.keys() & declarations_of(LlamaSettings)
            candidate = replace(candidate, **{name: getattr(settings, name) for name in pinned})
            if settings.maps_the_file and not candidate.maps_the_file and not self._fits(candidate):
                return None
            if not self._places_layers() or self.memory.leaves_it_to_the_server(candidate):
                return candidate
            if candidate.split_mode == settings.split_mode and self.memory.fits(candidate, beside=settings):
                return candidate
            return self._layouts.filled(candidate)

        return lambda settings: [other for candidate in vary(settings) if (other := placed(settings, candidate))]

    def _micro_batches(self, sizes: tuple[int, ...]) -> list[int]:
        return [size for size in sizes if size < self.workload.prompt_tokens]

    def _fits(self, settings: LlamaSettings | None) -> bool:
        nodes = settings.memory_policy[1] if settings else ()
        limits = [self.free.total_bytes, sum(self.free.node_bytes.get(node, 0) for node in nodes) if nodes else None]
        on_gpus = sum(device.free_bytes for device in self.build.devices) if self.start.gpu_layers != 0 else 0
        host_bytes = self.model.tensor_bytes - on_gpus // 2  # the KV cache and buffers may take the other half
        return all(host_bytes < _USABLE_SHARE * limit for limit in limits if limit is not None)


def _with_micro_batch(settings: LlamaSettings, size: int) -> LlamaSettings:
    """The batch caps the micro-batch. A default stays unwritten, so that it is not tried twice."""
    batch = size if size > (settings.batch or _DEFAULT_BATCH) else settings.batch
    unwritten = size == DEFAULT_MICRO_BATCH and settings.micro_batch is None
    return replace(settings, micro_batch=None if unwritten else size, batch=batch)
