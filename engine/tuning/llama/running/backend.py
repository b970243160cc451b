"""Runs trials of a llama-server, a process for each set of settings."""

import time
from collections import Counter
from contextlib import suppress
from functools import partial

import psutil

from rigtune.engine.base.events import Notice, Report, Sample
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning import answers
from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.kv_cache import Slots
from rigtune.engine.tuning.llama.placement.memory import GpuMemory
from rigtune.engine.tuning.llama.placement.resolution import Resolver
from rigtune.engine.tuning.llama.running import observation, page_cache
from rigtune.engine.tuning.llama.running.observation import LoggedSizes
from rigtune.engine.tuning.llama.running.predictions import predictions_of
from rigtune.engine.tuning.llama.running.saved_depth import SavedDepths
from rigtune.engine.tuning.llama.running.server import Server, TrialError
from rigtune.engine.tuning.llama.running.timing import Timing
from rigtune.engine.tuning.llama.settings import ANSWER_SETTINGS, LlamaSettings
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.stages import HELD_OUT_STAGES, TrialStage
from rigtune.engine.tuning.workloads.texts import Texts

_WARM_UP_TOKENS = 32
_MOST_WARM_UPS = 4
_SETTLED_BYTES_PER_TOKEN = 2**20
_STAYED_SHARE = 0.1
_FULL_SHARE = 0.95  # of a slot's context
_FULL_CONTEXT_ANSWER_TOKENS = 4
_PREDICTING_SECONDS = 1800


class LlamaBackend:
    def __init__(
        self,
        command: LlamaCommand,
        build: Build,
        model: ModelFile,
        topology: Topology,
        workload: Workload,
        report: Report,
        texts: Texts = Texts(),  # noqa: B008 (frozen)
        cached: page_cache.Placing | None = None,
    ) -> None:
        """Builds that take turns on one file share `cached`."""
        self._command = command
        self._build = build
        self._model = model
        self.workload = workload
        self._texts = texts
        self._saved_depths: SavedDepths | None = None
        with suppress(OSError):  # with no cache folder, each server reads the depth for itself
            self._saved_depths = SavedDepths() if workload.depth else None
        self._report = report
        self.evicts = len(topology.allowed_memory_nodes) > 1
        self.memory = GpuMemory(Resolver(command, build, model))
        self.compares_answers = False
        self._predictions: dict[tuple[object, ...], answers.Predictions] = {}  # by the settings that can change them
        self.warnings: list[str] = []
        self._server: Server | None = None
        self._running: LlamaSettings | None = None
        self._cached = cached or page_cache.Placing()
        self._load_seconds: dict[bool, float] = {}  # by whether the file had been evicted
        self._runs: Counter[LlamaSettings] = Counter()  # of the trials that named no prompt

    def switch_seconds(self, before: object, after: LlamaSettings) -> float:
        if before == after:
            return 0.0
        cold = self.evicts and (not isinstance(before, LlamaSettings) or _placing(before) != _placing(after))
        return self._load_seconds.get(cold, max(self._load_seconds.values(), default=0.0))

    def measure(
        self,
        stage: TrialStage,
        settings: LlamaSettings,
        repeats: int,
        restart: bool,
        limit_seconds: float,
        first_prompt: int | None = None,
    ) -> Trial:
        self._deadline: float = time.monotonic() + limit_seconds
        trial = Trial(backend="llama.cpp", stage=stage, settings=settings)
        try:
            if restart or not self._server or self._running != settings:
                self._start(settings)
            self._timing.deadline = self._deadline
            if stage == TrialStage.FULL_CONTEXT:
                self._fill_a_slot(settings)
                return trial
            if first_prompt is None:  # each set of settings meets the same prompts in the same order
                first_prompt = self._runs[settings] + 1
                self._runs[settings] += repeats
            return self._measure(trial, range(first_prompt, first_prompt + repeats))
        except (TrialError, psutil.Error) as error:
            trial.error = str(error)
            if self._server and (gpus := self.memory.failed(settings, self._server.log())):
                trial.error = f"{' or '.join(gpu.name for gpu in gpus)} ran out of memory. {error}"
            self.close()
            return trial

    def predictions_under(self, settings: LlamaSettings) -> answers.Predictions:
        return self._predictions.get(_answering(settings), {})

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def _start(self, settings: LlamaSettings) -> None:
        self.close()
        if gpu := self.memory.sure_to_run_out(settings):
            raise TrialError(f"It was not loaded: {gpu.name} ran out of memory under a layout that needs less.")
        started = time.monotonic()
        cold = self.evicts and self._cached.under != _placing(settings)
        if cold:
            self._cached.under = None
            if (stayed := page_cache.evict(self._model.paths)) > _STAYED_SHARE and settings.maps_the_file:
                raise TrialError(
                    f"The trial is void: {stayed:.0%} of the model stayed cached where it was. Stop whatever maps it, "
                    "or move it off a RAM disk."
                )
            self._cached.under = _placing(settings)
        slots = self._saved_depths.folder if self._saved_depths else None
        self._server = Server(self._command, self._build, self._model.paths[0], settings, slots)
        self._timing: Timing = Timing(self._server, settings, self._texts, self._saved_depths)
        self._timing.deadline = self._deadline
        self._running = settings
        self._server.wait_until_ready(self._deadline)
        if lost := self.memory.lost_devices(settings, self._server.log()):
            raise TrialError(f"The trial is void: llama-server started without {lost[0].name}. Start its RPC server.")
        self.memory.loaded(settings, self._server.log())
        if not self._load_seconds:
            self._read_log(self._server.log())
        # Decoding first lets each thread bring in the pages that it will read, which a prompt would not.
        for _ in range(_MOST_WARM_UPS):
            before = self._disk_bytes()
            self._timing.warm_up(2, _WARM_UP_TOKENS)
            if self._disk_bytes() - before < _SETTLED_BYTES_PER_TOKEN * _WARM_UP_TOKENS:
                break
        self._load_seconds[cold] = time.monotonic() - started
        self._timing.warm_up(min(self.workload.prompt_tokens, 4 * _WARM_UP_TOKENS), 1)
        if self.compares_answers and _answering(settings) not in self._predictions:
            self._read_predictions(settings)

    def _read_predictions(self, settings: LlamaSettings) -> None:
        """Once for each value of those settings, so that the verdict needs no further load."""
        assert self._server
        started = time.monotonic()
        post = partial(self._server.post, deadline=started + _PREDICTING_SECONDS)
        context = self._slot_context(settings) or self.workload.context
        self._predictions[_answering(settings)] = predictions_of(post, context)
        self._deadline += time.monotonic() - started  # which no estimate of the trial's time has allowed for

    def _fill_a_slot(self, settings: LlamaSettings) -> None:
        count = max(1, int(_FULL_SHARE * self._slot_context(settings)) - 2 * _FULL_CONTEXT_ANSWER_TOKENS)
        self._timing.fill(count, _FULL_CONTEXT_ANSWER_TOKENS)

    def _slot_context(self, settings: LlamaSettings) -> int:
        """A prompt may take only its own slot's context, which this server may have chosen unlike the baseline's."""
        assert self._server
        sizes = LoggedSizes.of(self._server.log())
        return sizes.slot_context or Slots.of(self._command).context_of_each(sizes.context or settings.context or 0)

    def _read_log(self, log: str) -> None:
        if missing := observation.missing_instructions(log):
            self.warnings.append(
                f"This llama-server does not use the CPU's {' or '.join(missing)}, which can cost more than tuning "
                "gains. Build it with -DGGML_NATIVE=ON."
            )
            self._report(Notice(self.warnings[-1]))

    def _measure(self, trial: Trial, prompt_numbers: range) -> Trial:
        assert self._server
        held_out = trial.stage in HELD_OUT_STAGES
        work = self.workload
        timing = self._timing
        timing.drafted_tokens = timing.accepted_tokens = 0
        prompt_runs = []
        decode_runs = []
        disk_bytes = 0
        for number in prompt_numbers:
            prompt_runs.append(timing.prompt_tps(work, number, held_out))
            before = self._disk_bytes()
            decode_runs.append(timing.decode_tps(work, number, held_out))
            disk_bytes += self._disk_bytes() - before
            self._report(Sample(prompt_runs[-1], decode_runs[-1], None, "unavailable: llama-server does not count it"))
        trial.memory_bytes = psutil.Process(self._server.pid).memory_info().rss
        trial.disk_bytes_per_token = disk_bytes // (len(prompt_numbers) * work.decode_tokens * work.clients)
        if timing.drafted_tokens:
            trial.draft_acceptance = timing.accepted_tokens / timing.drafted_tokens
        trial.observed_placement, fault = observation.placement_of(self._server.pid, trial.settings)
        trial.marks = [fault] if fault else []
        return trial.with_runs(prompt_runs, decode_runs)

    def _disk_bytes(self) -> int:
        assert self._server
        with suppress(AttributeError):  # a kernel that does not count
            return int(psutil.Process(self._server.pid).io_counters().read_bytes)
        return 0


def _answering(settings: LlamaSettings) -> tuple[object, ...]:
    return tuple(getattr(settings, name) for name in ANSWER_SETTINGS)


def _placing(settings: LlamaSettings) -> tuple[object, ...]:
    """What decides where the file's pages land."""
    return settings.memory, settings.numa, settings.cpus, settings.maps_the_file
