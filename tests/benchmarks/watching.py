"""Measures what watching costs, and compares `rigtune bandwidth` with likwid-bench."""

import argparse
import os
import re
import subprocess
import time
from pathlib import Path

import psutil
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from benchmarks.against_llama_cpp import spread
from rigtune.app.window.window import Window
from support import scenes
from support.commands import RIGTUNE, result_of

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


def window_costs(seconds):
    """With every panel filled by a synthetic two-socket machine."""
    application = QApplication([])
    application.setStyle("Fusion")
    window = Window(Path("/"))
    window.show()
    page = window.open_page("rig")
    page.views.choose("charts")
    page.live.stop()
    page.live.show_event(scenes.LIMITS)
    clock = iter(range(10**9))

    def feed(count=1):
        for _ in range(count):
            page.live.show_event(scenes.sample_at(next(clock)))

    def feed_unseen(count):
        page.live.paused.setChecked(True)
        feed(count)
        page.live.paused.setChecked(False)

    def cpu_share(seconds):
        before = time.process_time()
        QTimer.singleShot(1000 * seconds, lambda: application.exit())
        application.exec()
        return (time.process_time() - before) / seconds

    timer = QTimer(interval=1000, timeout=feed)
    timer.start()
    feed_unseen(120)
    cpu_share(SETTLING_SECONDS)
    print(f"Window, 2 minutes shown: {cpu_share(seconds):.1%} of a core")
    page.live.range.setCurrentText("24 hours")
    sizes = [psutil.Process().memory_info().rss]
    for _ in range(2):
        feed_unseen(DAY_SECONDS)
        share = cpu_share(seconds // 2)
        sizes.append(psutil.Process().memory_info().rss)
    print(f"Window, 24 hours shown: {share:.1%} of a core")
    print("Window's memory at the start, after a day of samples and after two:", *(f"{n / 1e6:.0f} MB" for n in sizes))
    window.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=30)
    options = parser.parse_args()
    ratios = []
    for _ in range(options.runs):
        ours = result_of("bandwidth")
        ratios.append(ours["total_bytes_per_second"] / likwid_bytes_per_second(ours["threads"]))
    if ratios:
        print(f"Total bandwidth over likwid-bench's load kernel: {spread(ratios, '.2f')}")
    print(f"Monitor: {monitor_cpu_share(options.seconds):.2%} of a core")
    print(f"Monitor with --pid: {monitor_cpu_share(options.seconds, '--pid', str(os.getpid())):.2%} of a core")
    window_costs(options.seconds)


if __name__ == "__main__":
    main()
