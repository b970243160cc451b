"""Measures what watching costs, and compares `rigtune bandwidth` with likwid-bench."""

import argparse
import itertools
import os
import re
import subprocess
import tempfile
import time
from collections import deque
from pathlib import Path

import msgspec
import psutil
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from benchmarks.against_peers import spread
from rigtune.app.window.window import Window
from rigtune.engine.telemetry.readings import MachineSample
from support import scenes
from support.commands import RIGTUNE, result_of
from support.machines import made_up_machine

DAY_SECONDS = 24 * 3600
SETTLING_SECONDS = 3


def likwid_bytes_per_second(threads):
    flags = Path("/proc/cpuinfo").read_text()
    kernel = "load_avx512" if "avx512f" in flags else "load_avx"
    listing = subprocess.check_output(["likwid-bench", "-t", kernel, "-W", f"N:1GB:{threads}"], text=True)
    return 1e6 * float(re.search(r"MByte/s:\s*(\S+)", listing)[1])


def monitor_cpu_share(seconds, *arguments):
    """On a terminal, since drawing the table is part of the cost."""
    ours, theirs = os.openpty()
    with subprocess.Popen(["cat"], stdin=ours, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        monitor = psutil.Popen([*RIGTUNE, "monitor", *arguments], stdout=theirs, stderr=theirs)
        os.close(theirs)
        time.sleep(SETTLING_SECONDS)
        before = sum(monitor.cpu_times()[:2])
        time.sleep(seconds)
        share = (sum(monitor.cpu_times()[:2]) - before) / seconds
        monitor.terminate()
    return share


class FedWindow:
    """The Rig page on a synthetic machine of 128 cores and 8 nodes, with a sample each second."""

    def __init__(self, size):
        self.machine = made_up_machine(sockets=2, nodes_per_socket=4, l3_per_node=2, cores_per_l3=8)
        self.window = Window(Path("/"))
        self.window.resize(*size)
        self.window.show()
        self.page = self.window.open_page("rig")
        self.page.watcher.stop()
        for event in scenes.events_of(self.machine, 0):
            self.page.watcher.take(event)
        self._seconds = itertools.count()
        self.feed_unseen(120)

    def feed_unseen(self, count):
        for _ in range(count):
            self.page.watcher.watch.take(scenes.sample_at(self.machine, next(self._seconds)))

    def cpu_share(self, seconds):
        """Of this whole process. The samples are made beforehand, and decoded as the monitor's lines would be."""
        samples = [scenes.sample_at(self.machine, next(self._seconds)) for _ in range(SETTLING_SECONDS + seconds)]
        lines = deque(map(msgspec.json.encode, samples))
        loop = QEventLoop()
        readings = []

        def feed():
            readings.append(time.process_time())
            if lines:
                self.page.watcher.take(msgspec.json.decode(lines.popleft(), type=MachineSample))
            else:
                loop.quit()

        timer = QTimer(interval=1000, timeout=feed)
        timer.start()
        loop.exec()
        timer.stop()
        return (readings[-1] - readings[SETTLING_SECONDS]) / seconds


def window_costs(seconds, size, days):
    application = QApplication([])
    fed = FedWindow(size)
    views = fed.page.machine.views
    for view in ("map", "charts", "table"):
        views.choose(view)
        print(f"Window, the {view}: {fed.cpu_share(seconds):.2%} of a core")
    views.choose("map")
    fed.window.hide()
    print(f"Window, hidden, which only keeps the samples: {fed.cpu_share(seconds):.2%} of a core")
    fed.window.show()
    views.choose("charts")
    fed.page.machine.range.setCurrentText("24 hours")
    for day in range(1, days + 1):
        fed.feed_unseen(DAY_SECONDS)
        share = fed.cpu_share(seconds)
        size_bytes = psutil.Process().memory_info().rss
        print(f"Window, charts of 24 hours after day {day}: {share:.2%} of a core, {size_bytes / 1e6:.0f} MB")
    fed.window.close()
    application.quit()


def command_costs(options):
    ratios = []
    for _ in range(options.runs):
        ours = result_of("bandwidth")
        ratios.append(ours["total_bytes_per_second"] / likwid_bytes_per_second(ours["threads"]))
    if ratios:
        print(f"Total bandwidth over likwid-bench's load kernel: {spread(ratios, '.2f')}")
    print(f"Monitor: {monitor_cpu_share(options.seconds):.2%} of a core")
    print(f"Monitor with --pid: {monitor_cpu_share(options.seconds, '--pid', str(os.getpid())):.2%} of a core")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--size", type=int, nargs=2, default=(1440, 900), help="of the window")
    parser.add_argument("--days", type=int, default=2, help="of samples, to see whether memory grows")
    parser.add_argument("--window-only", action="store_true")
    options = parser.parse_args()
    if not options.window_only:
        command_costs(options)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = folder  # so that the user's own window keeps its size and choices
        window_costs(options.seconds, options.size, options.days)


if __name__ == "__main__":
    main()
