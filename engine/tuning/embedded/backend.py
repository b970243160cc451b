"""Runs trials of the embedded engine in a child process, so that a crash costs one trial."""

import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import cache

import msgspec

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Notice, Progress, Report, Sample
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.lifetime import child_environment
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.answers import Predictions, compare
from rigtune.engine.tuning.embedded.trial_protocol import Compiling, Loaded, Predicted, TrialRequest
from rigtune.engine.tuning.llama.findings import AnswerChange
from rigtune.engine.tuning.results import Trial, TrialEnded, describe_values
from rigtune.engine.tuning.stages import TrialStage

_REPLIES = msgspec.json.Decoder(Progress | Notice | Sample | Compiling | Loaded | Predicted | TrialEnded)
_COMPILE_LIMIT_SECONDS = 1800  # for one kernel
_PREDICTING_SECONDS = 600


class EmbeddedBackend:
    def __init__(self, model: ModelFile, topology: Topology, workload: Workload, report: Report) -> None:
        self._model = model
        self.workload = workload
        self._report = report
        self._layout_of = cache(lambda settings: arrange(topology, settings).weight_layout)  # slow on many CPUs
        self._process: subprocess.Popen[bytes] | None = None
        self._notices: set[Notice] = set()
        self._runs: Counter[Settings] = Counter()
        self.compares_answers = False
        self.predictions: dict[str, Predictions] = {}  # by KV type
        self._load_seconds = 0.0
        self._compile_seconds = 0.0
        self._compiling_since: float | None = None
        self._watchdog: threading.Timer | None = None

    def clock(self) -> float:
        """Seconds that stand still during compilation, which no budget or time limit should pay for."""
        return (self._compiling_since or time.monotonic()) - self._compile_seconds

    def switch_seconds(self, before: object, after: Settings) -> float:
        return 0.0 if self._share_weights(before, after) else self._load_seconds

    def measure(
        self,
        stage: TrialStage,
        settings: Settings,
        repeats: int,
        restart: bool,
        limit_seconds: float,
        first_prompt: int | None = None,
    ) -> Trial:
        """Only a trial that speculates reads text. The others are all fed the same tokens."""
        if restart or not self._process or not self._share_weights(self._loaded_with, settings):
            self._start(settings)
        if first_prompt is None:  # each set of settings meets the same prompts in the same order
            first_prompt = self._runs[settings] + 1
        self._runs[settings] += repeats
        predicts = self.compares_answers and settings.kv_type not in self.predictions
        if predicts:
            limit_seconds += _PREDICTING_SECONDS
        self._deadline = self.clock() + limit_seconds
        self._end_trial_in(limit_seconds)
        try:
            path = bytes(self._model.paths[0])
            trial = self._ask(TrialRequest(path, stage, settings, self.workload, repeats, first_prompt, predicts))
        finally:
            self._set_compiling(False)
            self._cancel_watchdog()
        trial = trial or Trial(stage=stage, settings=settings, error=self._cause_of_death())
        if trial.error:
            self.close()
        return trial

    def answer_change(self, before: Settings, after: Settings) -> AnswerChange | None:
        if before.kv_type == after.kv_type:
            return None
        first, second = (self.predictions.get(settings.kv_type, {}) for settings in (before, after))
        return compare(describe_values(after, ["kv_type"]), first, second)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._log.close()
            self._process = None

    def _share_weights(self, first: object, second: Settings) -> bool:
        if not isinstance(first, Settings):
            return False
        try:
            return self._layout_of(first) == self._layout_of(second)
        except InputError:  # its trial will say why
            return False

    def _start(self, settings: Settings) -> None:
        self._started: float = self.clock()
        self.close()
        self._loaded_with: Settings = settings
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rigtune.engine.tuning.embedded.trial_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=child_environment(),
            process_group=0,  # Ctrl-C is for the tuner, which then ends the trial
        )

    def _ask(self, request: TrialRequest) -> Trial | None:
        assert self._process and self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(request) + b"\n")
            self._process.stdin.flush()
        for line in self._process.stdout:
            if not line.endswith(b"\n"):  # it died while writing
                break
            match reply := _REPLIES.decode(line):
                case TrialEnded():
                    return reply.trial
                case Loaded():
                    self._load_seconds = self.clock() - self._started
                case Predicted():
                    self.predictions[request.settings.kv_type] = reply.predictions
                case Compiling():
                    self._set_compiling(reply.active)
                case Notice() if reply in self._notices:
                    pass
                case Notice():
                    self._notices.add(reply)
                    self._report(reply)
                case _:
                    self._report(reply)
        return None

    def _set_compiling(self, active: bool) -> None:
        if active:
            self._compiling_since = self._compiling_since or time.monotonic()
            self._end_trial_in(_COMPILE_LIMIT_SECONDS)
        elif self._compiling_since:
            self._compile_seconds += time.monotonic() - self._compiling_since
            self._compiling_since = None
            self._end_trial_in(self._deadline - self.clock())

    def _end_trial_in(self, seconds: float) -> None:
        assert self._process
        self._cancel_watchdog()
        self._watchdog = threading.Timer(seconds, self._process.terminate)
        self._watchdog.start()

    def _cancel_watchdog(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()

    def _cause_of_death(self) -> str:
        assert self._process
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return "The trial was killed, most likely for lack of memory. Free some, or lower --context."
        if status == -signal.SIGTERM:
            return "The trial hung, or was far slower than the others."
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = signal.strsignal(-status) if status < 0 else last_words or f"exit status {status}"
        return f"The trial crashed ({cause}). Run rigtune bench with these settings to see more."
