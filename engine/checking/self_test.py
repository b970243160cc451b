"""Runs every check that this machine allows, and words the report."""

import os
import platform
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import PackageNotFoundError, version
from multiprocessing import get_context

import llvmlite
import numba
import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Progress, Report, ignore
from rigtune.engine.checking import cpu, gpu_limits, gpus, readings
from rigtune.engine.checking.model_runs import Subject
from rigtune.engine.checking.verdicts import Check, summary_of
from rigtune.engine.cuda.cards import Card, choose_cards
from rigtune.engine.cuda.driver import NoGpuError, open_driver
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.library import Kernel, prepare
from rigtune.engine.kernels.weights import repack
from rigtune.engine.kernels.weights.tile_product import tile_product
from rigtune.engine.machine.lifetime import die_with
from rigtune.engine.machine.topology import Topology
from rigtune.engine.model.layouts import LAYOUTS
from rigtune.engine.model.sources import find_model
from rigtune.engine.telemetry.bandwidth.measurement import known_or_measured_total
from rigtune.engine.telemetry.readings import without_paths

_MOST_COMPILERS = 8


class SelfTest:
    def __init__(self, topology: Topology, report: Report) -> None:
        self.checks: list[Check] = []
        self._topology = topology
        self._report = report
        self._facts = [
            topology.describe(),
            f"Linux {platform.release()}, Python {platform.python_version()}, NumPy {np.__version__}, "
            f"numba {numba.__version__}, llvmlite {llvmlite.__version__}, {TARGET.name} kernels.",
        ]

    def run(self, unlock: bool) -> None:
        ceiling = known_or_measured_total(self._topology, self._report)
        subject = Subject(find_model(None, self._report), self._topology, ceiling)
        self._report(Progress("Checking: the threads", 0, 0))
        of_threads, expected = cpu.check_threads(subject)
        self.checks.append(of_threads)
        self._add("the placements", cpu.check_placements(subject, expected))
        self._add("the counters and sensors", readings.check_counters_and_sensors(self._topology, unlock))
        try:
            cards = choose_cards(None)
        except NoGpuError as error:
            self.checks.append(Check.of("GPUs", "unavailable", str(error)))
        except RigtuneError as error:
            self.checks.append(Check.of("GPUs", "failed", str(error)))
        else:
            self._check_gpus(subject, cards, expected)

    def text(self) -> str:
        """It names no host, user or folder."""
        lines = [f"Rigtune {_version()} self-test: {summary_of(self.checks)}", "", *self._facts]
        lines.append("The model is synthetic: it has random weights.")
        for check in self.checks:
            lines += ["", f"{check.status}: {check.title}", f"    {without_paths(check.evidence)}"]
        return "\n".join(lines) + "\n"

    def _check_gpus(self, subject: Subject, cards: list[Card], expected: NDArray[np.float32]) -> None:
        self._compile_every_type()
        limits: list[gpu_limits.Limits | None] = []
        for card in cards:
            major, minor = card.capability
            self._facts.append(f"{card.title}: capability {major}.{minor}, driver for CUDA {open_driver().version}.")
            self._add(f"GPU {card.index}", gpus.check_kernels(subject, card))
            limits.append(None)
            try:
                of_limits, limits[-1] = gpu_limits.check_limits(card)
                found = [of_limits, readings.check_identity(card, limits[-1])]
            except RigtuneError as error:
                found = [Check.of(f"GPU {card.index}: memory and link", "failed", str(error))]
            self._add(f"GPU {card.index}", found)
        self._add("the model on the GPUs", gpus.check_model(subject, limits[0], expected))

    def _add(self, what: str, checks: Iterable[Check]) -> None:
        self._report(Progress(f"Checking: {what}", 0, 0))
        for done, check in enumerate(checks, 1):
            self.checks.append(check)
            self._report(Progress(f"Checking: {what}", done, 0))

    def _compile_every_type(self) -> None:
        """The CPU's products take seconds each to compile, so several processes fill the cache on disk."""
        processes = min(_MOST_COMPILERS, len(os.sched_getaffinity(0)))
        with ProcessPoolExecutor(processes, get_context("spawn"), die_with, (os.getpid(),)) as compilers:
            for done, _ in enumerate(compilers.map(_compile, LAYOUTS), 1):
                self._report(Progress("Compiling the CPU's kernels, to compare with", done, len(LAYOUTS)))


def _version() -> str:
    try:
        return version("rigtune")
    except PackageNotFoundError:
        return "(from a checkout)"


def _compile(weight_type: str) -> None:
    prepare([Kernel(tile_product, weight_type, TARGET.prefetch), Kernel(repack.repack, weight_type)], ignore)
