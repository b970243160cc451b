"""Turns the workers' counters into sample events while the engine runs."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rigtune.engine.base.events import Report, Sample
from rigtune.engine.expert_cache.rates import RateMeter
from rigtune.engine.measuring.evidence import bytes_read, locate
from rigtune.engine.measuring.rate_board import Post, posting
from rigtune.engine.runtime.runner import Runner


@contextmanager
def reporting_rates(runner: Runner, report: Report, interval_seconds: float = 1.0) -> Iterator[None]:
    try:
        located, source = locate(runner.weights.regions)[1], "estimated: weight bytes read, by where sampled pages lie"
    except OSError as error:
        located, source = None, f"unavailable: {error}"

    def counters() -> tuple[float, int, int, Counter[int], float]:
        served: Counter[int] = Counter()
        for sources in bytes_read(runner, located).values() if located else ():
            served.update(sources)
        return time.perf_counter(), runner.prompt_tokens, runner.decode_tokens, served, time.process_time()

    def watch() -> None:
        before, meter = counters(), RateMeter(runner.experts)
        with posting() as post:
            while not stopped.wait(interval_seconds):
                now = counters()
                seconds = now[0] - before[0]
                rates = {node: (served - before[3][node]) / seconds for node, served in now[3].items()}
                figures = ((now[1] - before[1]) / seconds, (now[2] - before[2]) / seconds, rates or None, source)
                report(Sample(*figures, experts := meter.read()))
                post(Post(*figures, busy_cpus=(now[4] - before[4]) / seconds, experts=experts))
                before = now

    stopped, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()
