"""Turns the counters of a runner's GPUs into shares of the time, and traffic on their links."""

import time

from rigtune.engine.base.events import GpuWork
from rigtune.engine.runtime.gpu.group import GpuGroup


class _Totals:
    def __init__(self, gpus: GpuGroup) -> None:
        self.seconds = time.perf_counter()
        self.cpu_waited_seconds = gpus.cpu_waited_seconds
        self.busy_seconds = sum(gpu.busy_seconds for gpu in gpus.members.values())
        self.link_bytes = sum(gpu.link_bytes for gpu in gpus.members.values())


class GpuMeter:
    def __init__(self, gpus: GpuGroup) -> None:
        self._gpus = gpus
        self._totals = _Totals(gpus)

    def read(self) -> GpuWork | None:
        """Since the last reading. A batch counts when it ends, so a long one can overfill a short interval."""
        if not self._gpus.members:
            return None
        before = self._totals
        now = self._totals = _Totals(self._gpus)
        seconds = now.seconds - before.seconds
        return GpuWork(
            gpu_busy_share=min(1.0, (now.busy_seconds - before.busy_seconds) / seconds),
            gpu_wait_share=min(1.0, (now.cpu_waited_seconds - before.cpu_waited_seconds) / seconds),
            pcie_bytes_per_s=(now.link_bytes - before.link_bytes) / seconds,
            holdings=[gpu.holding for gpu in self._gpus.members.values()],
        )
