"""Runs probes on a card and on the CPU, and remembers how they compared."""

import hashlib
import math
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Report
from rigtune.engine.base.files import cache_directory, replacing
from rigtune.engine.base.settings import Settings
from rigtune.engine.cuda.cards import Card
from rigtune.engine.cuda.driver import GpuError, open_driver
from rigtune.engine.cuda.staging.ptx import sources_digest
from rigtune.engine.kernels.library import CompileProgress
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.runtime.probes import plans
from rigtune.engine.runtime.probes.catalogue import Probe
from rigtune.engine.runtime.probes.tensors import RandomTensors

if TYPE_CHECKING:
    from rigtune.engine.runtime.runner import Runner

OpenRunner = Callable[[Plan, Settings], "Runner"]
_DECODED_TOKENS = 12  # enough for a cache to take some experts
_LAST_PROMPT_TOKENS = 5


class Trust:
    """What is known of one card. Another driver, or other kernels, start afresh."""

    def __init__(self, card: Card, open_runner: OpenRunner) -> None:
        self._card = card
        self._open_runner = open_runner
        identity = hashlib.sha256(repr((card.uuid, open_driver().version, sources_digest())).encode())
        self._path = cache_directory() / "gpu-probes-1" / f"{identity.hexdigest()[:16]}.json"
        self._agrees: dict[str, bool] = {}  # by the name of a probe
        with suppress(OSError, msgspec.DecodeError):
            self._agrees = msgspec.json.decode(self._path.read_bytes(), type=dict[str, bool])

    def require(self, probes: list[Probe], report: Report) -> None:
        untried = [probe for probe in probes if probe.name not in self._agrees]
        stage = f"Checking GPU {self._card.index} against the CPU (once per card)"
        for done, probe in enumerate(untried):
            report(CompileProgress(stage, done, len(untried)))
            self.error_of(probe)
        if untried:
            report(CompileProgress(stage, len(untried), len(untried)))
        if wrong := [name for name, agrees in self._agrees.items() if not agrees]:
            raise GpuError(
                f"{self._card.title} differs from the CPU in {wrong[0]}, so it is not used. Choose another with "
                "--gpus. rigtune check tries it again, and writes a report to attach to a bug."
            )

    def error_of(self, probe: Probe) -> float:
        """Try it now. Returns the worst token's squared error, as a share of its square."""
        settings = Settings(threads=1, context=plans.CONTEXT, kv_type=probe.kv_type, memory_check=False)
        on_the_card = replace(settings, gpus=str(self._card.index), gpu_layers="all", **probe.options)
        with tempfile.TemporaryDirectory(prefix="rigtune-") as folder:
            plan = plans.plan_of(probe.layer, RandomTensors(Path(folder, "weights")))
            expected = self._logits(probe, plan, settings)
            found = self._logits(probe, plan, on_the_card)
        with np.errstate(all="ignore"):
            errors = np.sum((found - expected) ** 2, axis=1) / np.sum(expected**2, axis=1)
        error = float(np.sort(errors)[-1 - probe.excused_tokens]) if np.isfinite(errors).all() else math.inf
        self._agrees[probe.name] = error <= probe.tolerance
        with suppress(RigtuneError), replacing(self._path) as new:  # or else it is tried at every start
            new.write_bytes(msgspec.json.encode(self._agrees))
        return error

    def _logits(self, probe: Probe, plan: Plan, settings: Settings) -> NDArray[np.float32]:
        random = np.random.default_rng(0)
        with self._open_runner(plan, settings) as runner:
            sequence = runner.sequences.acquire()
            logits = []
            for length in (probe.prompt_tokens, *[1] * _DECODED_TOKENS, _LAST_PROMPT_TOKENS):
                logits.append(runner.evaluate(sequence, random.integers(plans.VOCABULARY, size=length), length))
                if runner.expert_cache:
                    runner.expert_cache.settle()
        return np.vstack(logits)
