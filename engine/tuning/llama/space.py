"""The llama-server settings worth trying, among those that the build has and that leave answers as they are."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.base.phase import Phase
from rigtune.engine.machine.cores import choose_cpus, grouped
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.machine.topology import Core, Topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.llama import vram
from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import SPELLINGS, LlamaCommand
from rigtune.engine.tuning.llama.kv_cache import CacheOptions, Slots
from rigtune.engine.tuning.llama.observation import LoggedSizes
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.search.space import BOTH_PHASES, Stage, ThreadCounts, thread_stages
from rigtune.engine.tuning.stages import TrialStage

DEFAULT_MICRO_BATCH = 512
_DEFAULT_BATCH = 2048
_ASSUMED_CONTEXT = 4096  # for a plan, before any server has chosen one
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
    baseline_sizes: Callable[[], LoggedSizes]  # known once the baseline has loaded

    def stages(self) -> list[Stage[LlamaSettings]]:
        return [
            Stage(TrialStage.START, lambda settings: [self._with_usual_threads(settings)], BOTH_PHASES),
            Stage(TrialStage.START, self.usual_batch, (Phase.PROMPT,)),
            Stage(TrialStage.GPU, self.gpu_layouts),
            Stage(TrialStage.GPU, self.cache_shares, (Phase.DECODE,)),
            Stage(TrialStage.PLACEMENT, self.placements),
            Stage(TrialStage.LOAD_MODE, self.load_modes),
            *thread_stages(self.thread_counts, self.with_threads),
            Stage(TrialStage.CORES, self.core_sets),
            Stage(TrialStage.BATCH, self.batches, (Phase.PROMPT,)),
            Stage(TrialStage.FLASH_ATTENTION, self.flash_attention),
            Stage(TrialStage.LAZY_LOADING, self.lazy_modes),
        ]

    def remarks(self) -> list[str]:
        remarks = []
        if self.build.devices and self.command.value_of("--override-tensor"):
            remarks.append("The pasted -ot overrides -ngl, -ncmoe, -ts and the expert cache, so they are not swept.")
        if not self._fits(None):
            remarks.append("The model is larger than free memory, so it stays mapped: other load modes would swap.")
        return remarks

    def phase_key(self, settings: LlamaSettings, phase: Phase) -> Hashable:
        if phase == Phase.DECODE:
            return replace(settings, batch_threads=None, batch=None, micro_batch=None)
        return replace(settings, threads=None, batch_threads=settings.batch_threads or settings.threads)

    def with_threads(self, settings: LlamaSettings, threads: int | None, batch_threads: int | None) -> LlamaSettings:
        return replace(settings, threads=threads, batch_threads=batch_threads or threads)

    def full_context_tokens(self, settings: LlamaSettings) -> int:
        """VRAM that suffices for a short test can run out in a long conversation."""
        risky = ("gpu_layers", "cpu_moe", "tensor_split", "moe_cache_mib", "micro_batch", "flash_attention")
        changed = any(getattr(settings, name) != getattr(self.start, name) for name in risky)
        if not (self.build.devices and changed):
            return 0
        sizes = self.baseline_sizes()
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
        # With --fit off, the server would no longer choose the context that it chose for the baseline.
        context = settings.context or self.baseline_sizes().context
        explicit = replace(settings, context=context, fit="off" if "--fit" in self.build.flags else None)
        free_bytes = [device.free_bytes for device in self.build.devices]
        candidates = []
        for size in self._micro_batches(_GPU_MICRO_BATCHES) or [settings.micro_batch or DEFAULT_MICRO_BATCH]:
            sized = _with_micro_batch(explicit, size)
            layers = self.layers(sized)
            candidates += [fit for slack in (0, 2) if (fit := vram.fitted(sized, layers, free_bytes, slack))]
            if self._has("moe_cache_mib"):
                candidates += vram.cached(sized, layers, free_bytes)
        return [candidate for candidate in candidates if self._has("cpu_moe") or not candidate.cpu_moe]

    def layers(self, settings: LlamaSettings) -> vram.Layers:
        """What each layer would take of a GPU under these settings and the flags that are kept."""
        value_of = self.command.value_of
        if "--swa-full" in self.build.flags:
            full_windows = bool(value_of("--swa-full"))
        else:  # ik_llama.cpp keeps the whole context unless it is asked not to
            full_windows = not value_of("--swa-compress")
        options = CacheOptions(
            context=settings.context or _ASSUMED_CONTEXT,
            slots=Slots.of(self.command),
            micro_batch=settings.micro_batch or DEFAULT_MICRO_BATCH,
            key_type=value_of("--cache-type-k", "-ctk") or "f16",
            value_type=value_of("--cache-type-v", "-ctv") or "f16",
            full_windows=full_windows,
            flash_attention=settings.flash_attention != "off",
        )
        offload = value_of("--kv-offload", "-kvo", "--no-kv-offload", "-nkvo")
        offloads_cache = offload not in ("--no-kv-offload", "-nkvo")
        return vram.Layers.of(self.model, options, self.baseline_sizes().logit_rows, offloads_cache)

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
        quantised_values = self.command.value_of("--cache-type-v") not in (None, "f16", "bf16", "f32")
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
        unusual_split = self.command.value_of("--split-mode") not in (None, "layer")
        return bool(self.build.devices) and not self.command.value_of("--override-tensor") and not unusual_split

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
