"""Gathers one sample of the machine from every source. A source that fails costs only its own panel."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from rigtune.engine.machine.memory.free_memory import free_bytes_by_node
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.rate_board import Post, read_posts
from rigtune.engine.telemetry.monitor.polled import Polled
from rigtune.engine.telemetry.readings import DimmReading, MachineSample, TokenRates, Traffic, Unavailable
from rigtune.engine.telemetry.sources import llama_server
from rigtune.engine.telemetry.sources.counters.catalogue import Quantity
from rigtune.engine.telemetry.sources.counters.rates import Counters, Rate
from rigtune.engine.telemetry.sources.counters.resctrl import Resctrl
from rigtune.engine.telemetry.sources.cpus import Cpus
from rigtune.engine.telemetry.sources.nvml import Nvml
from rigtune.engine.telemetry.sources.problem import SourceError
from rigtune.engine.telemetry.sources.process import Watched
from rigtune.engine.telemetry.sources.process_pages import Pages, ProcessPages
from rigtune.engine.telemetry.sources.root.unlock import Unlocked
from rigtune.engine.telemetry.sources.temperatures import bmc
from rigtune.engine.telemetry.sources.temperatures.hwmon import Hwmon

T = TypeVar("T")
_WAIT_SECONDS = 0.3  # for the sources, before a sample goes out with their last readings
_NO_ENGINE = Unavailable("No model is being watched.", "Run one on the embedded engine, or watch a llama-server.")


class _LastReading(NamedTuple):
    time: float
    source_name: str
    dimm: DimmReading


class Monitor:
    def __init__(self, topology: Topology, pid: int | None = None, unlock: bool = False, root: Path = LIVE_ROOT):
        self._topology = topology
        self._pid = pid
        self._root = root
        self.watched = None if pid is None else Watched(pid)
        self.helper = Unlocked(pid) if unlock else None
        if self.helper and self.helper.in_terminal:  # sudo's prompt must not be drawn over
            self.helper.wait_for_authorisation()
        self._cpus = Cpus(root, topology)
        self._last_dimms: dict[str, _LastReading] = {}  # by label
        self._sources: dict[str, Polled[Any]] = {
            "counters": Polled("the counters", self._guarded("counters", list[Rate], lambda: Counters(root).read)),
            "resctrl": Polled("resctrl", Resctrl(root, topology).read),
            "hwmon": Polled("the DIMM sensors", Hwmon(root).read),
            "bmc": Polled(
                "the BMC",
                self._guarded("bmc", list[bmc.Row], lambda: bmc.Bmc(root).read),
                rest_seconds=0 if unlock else bmc.REST_SECONDS,
                patience_seconds=20,
            ),
            "gpus": Polled("the NVIDIA driver", Nvml(topology.gpus).read),
        }
        if self.watched:
            pages = self._guarded("pages", Pages, lambda: ProcessPages(root, pid or 0).read)
            self._sources["pages"] = Polled("the process's page list", pages, patience_seconds=30)
            if self.watched.name == llama_server.PROGRAM:
                self._sources["server"] = Polled(self.watched.name, llama_server.LlamaServer(self.watched.process).read)

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *error: object) -> None:
        for source in self._sources.values():
            source.close()
        if self.helper:
            self.helper.close()

    def samples(self, interval_seconds: float = 1.0, wait_seconds: float = _WAIT_SECONDS) -> Iterator[MachineSample]:
        """Yield until the watched process ends."""
        due_at = time.monotonic()
        while True:
            # After a stall, go on from now: a burst of samples would each cover no time.
            due_at = max(due_at + interval_seconds, time.monotonic() + interval_seconds / 2)
            time.sleep(max(0.0, due_at - time.monotonic()))
            if (sample := self._sample(wait_seconds)) is None:
                return
            yield sample

    def _guarded(self, name: str, kind: type[T], open_source: Callable[[], Callable[[], T]]) -> Callable[[], T]:
        """Read through the helper if it runs, and otherwise with what rights this process has."""
        direct = open_source()
        helper = self.helper
        if helper is None:
            return direct

        def read() -> T:
            try:
                return direct()
            except SourceError as error:
                if error.action != "unlock":
                    raise
            return helper.read(name, kind)

        return read

    def _sample(self, wait_seconds: float) -> MachineSample | None:
        process = self.watched.read() if self.watched else None
        if self.watched and not process:
            return None
        for source in self._sources.values():
            source.ask()
        now = time.time()
        cores = self._cpus.read()
        posts = read_posts(self._pid)
        found: dict[str, Any] = {}
        failed: dict[str, Unavailable] = {}
        for name, source in self._sources.items():
            answer = source.answer(wait_seconds)
            if isinstance(answer, SourceError):
                failed[name] = Unavailable.of(answer)
            else:
                found[name] = answer

        rates: list[Rate] = found.get("counters", [])
        uncounted = failed.get("counters", Unavailable("This CPU has no counter for it that Rigtune knows."))
        memory_traffic = _socket_traffic(self._topology, rates, "memory_bytes")
        link_traffic = _socket_traffic(self._topology, rates, "link_bytes")
        throttled_cycles = _by_socket(self._topology, rates, "throttled_cycles")
        dimms, dimm_problem = self._dimms(found, failed, now)
        values: dict[str, Any] = {
            "bandwidth": memory_traffic or found.get("resctrl") or _posted_traffic(posts),
            "links": link_traffic if len(self._topology.packages) > 1 else [],
            "cache_hit_rate": _cache_hit_rate(self._topology, rates),
            "gpus": found.get("gpus", []),
            "tokens": found.get("server") or _posted_tokens(posts),
            "experts": next((post.experts for post in posts if post.experts), None),
        }
        reasons = {
            "bandwidth": _joined(uncounted, failed.get("resctrl")),
            "links": uncounted if len(self._topology.packages) > 1 else Unavailable("There is one socket."),
            "cache_hit_rate": uncounted,
            "gpus": failed.get("gpus"),
            "tokens": failed.get("server", _NO_ENGINE),
            "experts": Unavailable("The embedded engine is not generating with a mixture of experts."),
        }
        problems = {panel: reason for panel, reason in reasons.items() if values[panel] in (None, [])}
        problems |= {"dimms": dimm_problem, "pages": failed.get("pages")}
        if lost := [f"GPU {gpu.index} is {gpu.source}." for gpu in values["gpus"] if gpu.lost]:
            problems["gpus"] = Unavailable(" ".join(lost), "Check its power and seating, and sudo dmesg.")
        if not any(core.hz for core in cores):
            problems["clocks"] = Unavailable("The kernel has no cpufreq driver, as in most virtual machines.")
        return MachineSample(
            time=now,
            dimms=dimms,
            throttled_cycles_per_second={socket: rate["per_second"] for socket, rate in throttled_cycles},
            cores=cores,
            process=process and msgspec.structs.replace(process, **found.get("pages", {})),
            workload_cpus=sum(post.busy_cpus for post in posts) if posts else getattr(process, "busy_cpus", None),
            unavailable={panel: problem for panel, problem in problems.items() if problem},
            gpu_work=next((post.gpu_work for post in posts if post.gpu_work), None),
            weight_bytes=dict(sum((Counter(post.weight_bytes) for post in posts), Counter[int]())),
            free_bytes=free_bytes_by_node(self._root),
            **values,
        )

    def _dimms(
        self, found: dict[str, Any], failed: dict[str, Unavailable], now: float
    ) -> tuple[list[DimmReading], Unavailable | None]:
        by_source = {"hwmon": found.get("hwmon", []), "bmc": [DimmReading(**row) for row in found.get("bmc", [])]}
        dimms = []
        for source_name, readings in by_source.items():
            for dimm in readings:
                if len(self._topology.packages) == 1:
                    dimm = msgspec.structs.replace(dimm, socket=0)
                dimms.append(dimm)
                if dimm.celsius is not None:
                    self._last_dimms[dimm.label] = _LastReading(now, source_name, dimm)
        if lost := [last for last in self._last_dimms.values() if last.time < now]:
            listed = {dimm.label for dimm in dimms}
            unlisted = [last.dimm for last in lost if last.dimm.label not in listed]
            dimms += [msgspec.structs.replace(dimm, celsius=None) for dimm in unlisted]
            first = lost[0]
            others = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
            age = Unavailable(f"{first.dimm.label}{others} last gave a reading {now - first.time:.0f} s ago.")
            return dimms, _joined(age, failed.get(first.source_name, Unavailable("", "Check sudo dmesg.")))
        if not self._last_dimms:
            silent = Unavailable("The DIMM sensors give no reading.", "Check sudo dmesg.")
            return dimms, _joined(failed.get("hwmon", silent), failed.get("bmc"))
        return dimms, failed["bmc"] if "bmc" in failed and failed["bmc"].unlockable else None


def _by_socket(topology: Topology, rates: list[Rate], quantity: Quantity) -> list[tuple[int, Rate]]:
    return [
        (socket, rate)
        for socket, package in enumerate(topology.packages)
        for rate in rates
        if rate["quantity"] == quantity and rate["package"] == package
    ]


def _socket_traffic(topology: Topology, rates: list[Rate], quantity: Quantity) -> list[Traffic]:
    """For the quantities that count bytes."""
    return [
        Traffic("socket", socket, rate["per_second"], f"measured: {rate['pmu']} counters")
        for socket, rate in _by_socket(topology, rates, quantity)
    ]


def _cache_hit_rate(topology: Topology, rates: list[Rate]) -> float | None:
    accesses_per_second = [rate["per_second"] for _, rate in _by_socket(topology, rates, "cache_accesses")]
    misses_per_second = [rate["per_second"] for _, rate in _by_socket(topology, rates, "cache_misses")]
    if not misses_per_second or not sum(accesses_per_second):
        return None
    return max(0.0, 1 - sum(misses_per_second) / sum(accesses_per_second))


def _posted_traffic(posts: list[Post]) -> list[Traffic]:
    posts = [post for post in posts if post.node_bytes_per_second]
    if not posts:
        return []
    estimated = [post for post in posts if not post.node_bytes_are_measured]
    source = (estimated or posts)[0].node_bytes_source  # a sum with an estimate in it is an estimate
    total_by_node: dict[int, float] = defaultdict(float)
    for post in posts:
        for node, bytes_per_second in (post.node_bytes_per_second or {}).items():
            total_by_node[node] += bytes_per_second
    return [Traffic("node", node, total_by_node[node], source) for node in sorted(total_by_node)]


def _posted_tokens(posts: list[Post]) -> TokenRates | None:
    if not (engines := [post for post in posts if post.decode_tps is not None]):
        return None
    prompt = sum(post.prompt_tps or 0 for post in engines)
    decode = sum(post.decode_tps or 0 for post in engines)
    return TokenRates(prompt, decode, "measured: embedded engine")


def _joined(*problems: Unavailable | None) -> Unavailable:
    """When unlocking would do, no other remedy is worth reading."""
    given = [problem for problem in problems if problem]
    reason = " ".join(problem.reason for problem in given).strip()
    for problem in given:
        if problem.unlockable:
            return Unavailable(reason, problem.remedy, problem.action)
    return Unavailable(reason, " ".join(problem.remedy for problem in given).strip())
