"""Runs trials of a llama-server, a process for each set of settings."""

import time
from collections import Counter
from contextlib import suppress
from typing import Any

import psutil

from rigtune.engine.base.events import Notice, Report, Sample
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.text.sample_text import CHARACTERS_PER_TOKEN, loops, prompt_text
from rigtune.engine.tuning.llama import observation, page_cache
from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.kv_cache import Slots
from rigtune.engine.tuning.llama.observation import LoggedSizes
from rigtune.engine.tuning.llama.server import GarbledOutputError, Server, TrialError
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.stages import HELD_OUT_STAGES, TrialStage

LEAD_IN_TOKENS = 32  # the prompt of a decode test
_WARM_UP_TOKENS = 32
_MOST_WARM_UPS = 4
_SETTLED_BYTES_PER_TOKEN = 2**20
_ATTEMPTS = 4
_STAYED_SHARE = 0.1
_DEPTH_PROMPT = -1  # the numbers of prompts that are not timed
_WARM_UP_PROMPT = -2
_FULL_SHARE = 0.95  # of a slot's context
_FULL_CONTEXT_ANSWER_TOKENS = 4
# The request's own sampling, so that neither a pasted --temp 0 nor a penalty changes what is measured.
_SAMPLING = {"temperature": 1.0, "top_k": 40, "top_p": 1.0, "min_p": 0.02, "ignore_eos": True}


class LlamaBackend:
    def __init__(
        self,
        command: LlamaCommand,
        build: Build,
        model: ModelFile,
        topology: Topology,
        workload: Workload,
        report: Report,
    ) -> None:
        self._command = command
        self._build = build
        self._model = model
        self._workload = workload
        self._report = report
        self.evicts = len(topology.allowed_memory_nodes) > 1
        self.baseline_sizes = LoggedSizes()
        self.warnings: list[str] = []
        self._server: Server | None = None
        self._running: LlamaSettings | None = None
        self._cached_under: object = None
        self._load_seconds: dict[bool, float] = {}  # by whether the file had been evicted
        self._tokens: dict[tuple[int, bool, int, bool], list[int]] = {}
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
        self._deadline = time.monotonic() + limit_seconds
        trial = Trial(backend="llama.cpp", stage=stage, settings=settings)
        try:
            if restart or not self._server or self._running != settings:
                self._start(settings)
            if stage == TrialStage.FULL_CONTEXT:
                self._fill_a_slot(settings)
                return trial
            if first_prompt is None:  # each set of settings meets the same prompts in the same order
                first_prompt = self._runs[settings] + 1
                self._runs[settings] += repeats
            return self._measure(trial, range(first_prompt, first_prompt + repeats))
        except (TrialError, psutil.Error) as error:
            self.close()
            trial.error = str(error)
            return trial

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def _start(self, settings: LlamaSettings) -> None:
        self.close()
        started = time.monotonic()
        cold = self.evicts and self._cached_under != _placing(settings)
        if cold:
            self._cached_under = None
            if (stayed := page_cache.evict(self._model.paths)) > _STAYED_SHARE and settings.maps_the_file:
                raise TrialError(
                    f"The trial is void: {stayed:.0%} of the model stayed cached where it was. Stop whatever maps it, "
                    "or move it off a RAM disk."
                )
            self._cached_under = _placing(settings)
        self._server = Server(self._command, self._build, self._model.paths[0], settings)
        self._running = settings
        self._server.wait_until_ready(self._deadline)
        if not self._load_seconds:
            self._read_log(self._server.log())
        # Decoding first lets each thread bring in the pages that it will read, which a prompt would not.
        for _ in range(_MOST_WARM_UPS):
            before = self._disk_bytes()
            self._complete(self._prompt(_WARM_UP_PROMPT, False, 2), _WARM_UP_TOKENS)
            if self._disk_bytes() - before < _SETTLED_BYTES_PER_TOKEN * _WARM_UP_TOKENS:
                break
        self._load_seconds[cold] = time.monotonic() - started
        self._complete(self._prompt(_WARM_UP_PROMPT, False, min(self._workload.prompt_tokens, 4 * _WARM_UP_TOKENS)), 1)

    def _fill_a_slot(self, settings: LlamaSettings) -> None:
        """A prompt may take only its own slot's context, which this server may have chosen unlike the baseline's."""
        assert self._server
        sizes = LoggedSizes.of(self._server.log())
        context = sizes.slot_context or Slots.of(self._command).context_of_each(sizes.context or settings.context or 0)
        count = max(1, int(_FULL_SHARE * context) - 2 * _FULL_CONTEXT_ANSWER_TOKENS)
        self._complete(self._prompt(_DEPTH_PROMPT, False, count), _FULL_CONTEXT_ANSWER_TOKENS)

    def _read_log(self, log: str) -> None:
        self.baseline_sizes = LoggedSizes.of(log)
        if missing := observation.missing_instructions(log):
            self.warnings.append(
                f"This llama-server does not use the CPU's {' or '.join(missing)}, which can cost more than tuning "
                "gains. Build it with -DGGML_NATIVE=ON."
            )
            self._report(Notice(self.warnings[-1]))

    def _measure(self, trial: Trial, prompt_numbers: range) -> Trial:
        assert self._server
        held_out = trial.stage in HELD_OUT_STAGES
        work = self._workload
        prefix = self._prompt(_DEPTH_PROMPT, held_out, work.depth)
        if prefix:
            self._complete(prefix, 1, reuse=True)
        prompt_runs = []
        decode_runs = []
        disk_bytes = 0
        for number in prompt_numbers:
            prompt = prefix + self._prompt(number, held_out, work.prompt_tokens, opens=not prefix)
            timings = self._complete(prompt, 1, reuse=True)["timings"]
            prompt_runs.append(1000 * timings["prompt_n"] / timings["prompt_ms"])
            before = self._disk_bytes()
            decode_runs.append(self._decode(prefix, number, held_out))
            disk_bytes += self._disk_bytes() - before
            self._report(Sample(prompt_runs[-1], decode_runs[-1], None, "unavailable: llama-server does not count it"))
        trial.memory_bytes = psutil.Process(self._server.pid).memory_info().rss
        trial.disk_bytes_per_token = disk_bytes // (len(prompt_numbers) * work.decode_tokens)
        trial.observed_placement, fault = observation.placement_of(self._server.pid, trial.settings)
        trial.marks = [fault] if fault else []
        return trial.with_runs(prompt_runs, decode_runs)

    def _decode(self, prefix: list[int], number: int, held_out: bool) -> float:
        for seed in range(1000 * number, 1000 * number + _ATTEMPTS):
            prompt = prefix + self._prompt(seed, held_out, LEAD_IN_TOKENS, opens=not prefix)
            answer = self._complete(prompt, self._workload.decode_tokens + 1, reuse=True, seed=seed)
            timings = answer["timings"]
            if timings["predicted_n"] > 1 and not loops(answer["content"]):
                # The first token comes with the prompt. Builds differ on whether their own rate counts it.
                return float(1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"])
        raise TrialError(f"The output looped or ended at once, {_ATTEMPTS} times. Check that it gives sensible text.")

    def _complete(self, tokens: list[int], predict: int, reuse: bool = False, seed: int = 0) -> Any:
        assert self._server
        reuse = reuse and self._workload.depth > 0  # only the depth is ever to be found in the cache
        request = {"prompt": tokens, "n_predict": predict, "cache_prompt": reuse, "id_slot": 0, "seed": seed}
        for other_seed in range(seed + _ATTEMPTS, seed + _ATTEMPTS**2, _ATTEMPTS):
            with suppress(GarbledOutputError):
                return self._server.post("/completion", request | _SAMPLING, self._deadline)
            request["seed"] = other_seed
        return self._server.post("/completion", request | _SAMPLING, self._deadline)

    def _prompt(self, number: int, held_out: bool, count: int, opens: bool = True) -> list[int]:
        """Text that `opens` a context starts with BOS, if the model has one. The server adds none to token ids."""
        assert self._server
        key = (number, held_out, count, opens)
        if count > 0 and key not in self._tokens:
            text = prompt_text(number, held_out, CHARACTERS_PER_TOKEN * count + 100)
            answer = self._server.post("/tokenize", {"content": text, "add_special": opens}, self._deadline)
            self._tokens[key] = answer["tokens"][:count]
        return self._tokens.get(key, [])

    def _disk_bytes(self) -> int:
        assert self._server
        with suppress(AttributeError):  # a kernel that does not count
            return int(psutil.Process(self._server.pid).io_counters().read_bytes)
        return 0


def _placing(settings: LlamaSettings) -> tuple[object, ...]:
    """What decides where the file's pages land."""
    return settings.memory, settings.numa, settings.cpus, settings.maps_the_file
