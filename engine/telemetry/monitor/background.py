"""Watches the machine beside a job, so that a throttle point is learnt from whichever job runs into it."""

import threading
from collections import deque

from rigtune.engine.base.events import Report
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.monitor.sampling import Monitor
from rigtune.engine.telemetry.monitor.throttle import DropWatch
from rigtune.engine.telemetry.readings import MachineSample
from rigtune.engine.telemetry.records import Records

_KEPT_SAMPLES = 3600


class BackgroundWatch:
    def __init__(self, topology: Topology, report: Report, unlock: bool = False) -> None:
        self.samples: deque[MachineSample] = deque(maxlen=_KEPT_SAMPLES)
        self._topology = topology
        self._records = Records(topology, report)
        self._drop_watch = DropWatch(topology)
        self._closed = False
        threading.Thread(target=self._watch, args=(Monitor(topology, unlock=unlock),), daemon=True).start()

    def begin_afresh(self) -> None:
        """For when the settings change: slower ones are no throttle."""
        self.samples.clear()
        self._drop_watch = DropWatch(self._topology)

    def close(self) -> None:
        self._closed = True

    def _watch(self, monitor: Monitor) -> None:
        with monitor:
            for sample in monitor.samples():
                if self._closed:
                    return
                self.samples.append(sample)
                self._records.remember(self._drop_watch.annotate(sample).drops, in_soak=False)
