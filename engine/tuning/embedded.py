"""Runs trials of the embedded engine in a child process, so that a crash costs one trial."""

import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import msgspec

from rigtune.engine.events import Notice, Progress, Report, Sample
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.lifetime import child_environment
from rigtune.engine.model.file import ModelFile
from rigtune.engine.settings import Settings
from rigtune.engine.tuning.results import Trial, TrialEnded
from rigtune.engine.tuning.space import Space
from rigtune.engine.tuning.trial_protocol import Loaded, Request

_REPLIES = msgspec.json.Decoder(Progress | Notice | Sample | Loaded | TrialEnded)


class EmbeddedBackend:
    def __init__(self, model: ModelFile, space: Space, report: Report) -> None:
        self._model, self._space, self._report = model, space, report
        self._process: subprocess.Popen[bytes] | None = None
        self._notices: set[Notice] = set()
        self.load_seconds = 0.0

    def share_weights(self, first: Settings, second: Settings) -> bool:
        return len({arrange(self._space.topology, settings).weight_layout for settings in (first, second)}) == 1

    def measure(self, stage: str, settings: Settings, repeats: int, fresh: bool = False) -> Trial:
        if fresh or not self._process or not self.share_weights(self._loaded_with, settings):
            self._start(settings)
        trial = self._ask(Request(str(self._model.paths[0]), stage, settings, self._space.workload, repeats))
        trial = trial or Trial(stage=stage, settings=settings, error=self._cause_of_death())
        if trial.error:
            self.close()
        return trial

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._log.close()
            self._process = None

    def _start(self, settings: Settings) -> None:
        self._started: float = time.monotonic()
        self.close()
        self._loaded_with: Settings = settings
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rigtune.engine.tuning.trial_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=child_environment(),
            process_group=0,  # Ctrl-C is for the tuner, which then ends the trial
        )

    def _ask(self, request: Request) -> Trial | None:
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
                    self.load_seconds = time.monotonic() - self._started - reply.compile_seconds
                case Notice() if reply in self._notices:
                    pass
                case Notice():
                    self._notices.add(reply)
                    self._report(reply)
                case _:
                    self._report(reply)
        return None

    def _cause_of_death(self) -> str:
        assert self._process
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return "The trial was killed, most likely for lack of memory. Free some, or lower --context."
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = signal.strsignal(-status) if status < 0 else last_words or f"exit status {status}"
        return f"The trial crashed ({cause}). Run rigtune bench with these settings to see more."
