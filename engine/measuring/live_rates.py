"""Turns the workers' counters into sample events while the engine runs."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from rigtune.engine.base.events import Report, Sample
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.watching import watching
from rigtune.engine.expert_cache.rates import RateMeter
from rigtune.engine.measuring.evidence import ByNode, bytes_read, locate
from rigtune.engine.measuring.gpu_work import GpuMeter
from rigtune.engine.measuring.rate_board import Post, posting
from rigtune.engine.runtime.runner import Runner


@dataclass(frozen=True)
class _Totals:
    seconds: float
    cpu_seconds: float
    tokens: dict[Phase, int]
    served_bytes: Counter[int]  # by the node that they were read from

    @classmethod
    def of(cls, runner: Runner, located: list[ByNode] | None) -> "_Totals":
        served_bytes: Counter[int] = Counter()
        if located:
            for by_source in bytes_read(runner, located).values():
                served_bytes.update(by_source)
        return cls(time.perf_counter(), time.process_time(), dict(runner.evaluated_tokens), served_bytes)


@contextmanager
def reporting_rates(runner: Runner, report: Report, interval_seconds: float = 1.0) -> Iterator[None]:
    located = None
    try:
        _, located = locate(runner.weights.regions)
        source = "estimated: weight bytes read, by where sampled pages lie"
    except OSError as error:
        source = f"unavailable: {error}"

    weight_bytes: Counter[int] = Counter()
    for home in located or ():
        weight_bytes.update({node: round(size_bytes) for node, size_bytes in home.items()})

    def watch(stopped: threading.Event) -> None:
        before = _Totals.of(runner, located)
        meter = RateMeter(runner.expert_cache)
        gpu_meter = GpuMeter(runner.gpus)
        with posting() as post:
            while not stopped.wait(interval_seconds):
                now = _Totals.of(runner, located)
                seconds = now.seconds - before.seconds
                prompt_tps = (now.tokens[Phase.PROMPT] - before.tokens[Phase.PROMPT]) / seconds
                decode_tps = (now.tokens[Phase.DECODE] - before.tokens[Phase.DECODE]) / seconds
                by_node = {
                    node: (size - before.served_bytes[node]) / seconds for node, size in now.served_bytes.items()
                }
                busy_cpus = (now.cpu_seconds - before.cpu_seconds) / seconds
                experts = meter.read()
                sample = Sample(prompt_tps, decode_tps, by_node or None, source, experts, gpu_meter.read())
                report(sample)
                post(Post(**msgspec.structs.asdict(sample), busy_cpus=busy_cpus, weight_bytes=dict(weight_bytes)))
                before = now

    with watching(watch):
        yield
