"""Writes the synthetic recording behind "See an example rig": `make example-rig`.

Two Xeons and two GPUs decode a large mixture of experts. Node 0 holds too many of the weights, and its DIMMs warm
until they throttle. Somebody aims a fan at them, and the speed comes back. Only the readings are made up: the findings
and the drop are what the doctor and the monitor conclude from them.
"""

import math
import random
from pathlib import Path

from rigtune.engine.base.events import ExpertRates, GpuHolding, GpuWork
from rigtune.engine.machine.gpus import Gpu
from rigtune.engine.machine.memory.dimms import Dimm
from rigtune.engine.machine.topology import Core, L3Domain, Node, Topology
from rigtune.engine.telemetry.doctor import gpus, memory
from rigtune.engine.telemetry.doctor.survey import Observations, Survey
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis
from rigtune.engine.telemetry.monitor.interpretation import limits_of
from rigtune.engine.telemetry.monitor.recording import EXAMPLE, Header, Moment, RecordingWriter
from rigtune.engine.telemetry.monitor.throttle import DropWatch
from rigtune.engine.telemetry.readings import (
    Bandwidth,
    Cell,
    CoreReading,
    CurvePoint,
    DimmReading,
    Drop,
    GpuReading,
    MachineSample,
    TokenRates,
    Traffic,
)

GIB = 2**30
SOURCE = "synthetic"
START = 1_767_268_800  # noon on 1 January 2026, UTC
SECONDS = 360
THROTTLE_SECOND = 200
FAN_SECOND = 270
THROTTLE_CELSIUS = 74
PROMPT_SECONDS = (*range(2, 14), 70, 71, 128, 129, 320, 321)

CORES_PER_SOCKET = 22
CHANNELS = ("ABCD", "EFGH")
LAYERS = (range(47), range(47, 94))
WEIGHT_BYTES = {0: 64 * GIB, 1: 36 * GIB}
DECODE_BYTES_PER_SECOND = (50.7e9, 28.5e9)
DECODE_TPS = 22.0
IDLE_CELSIUS = 42
# At the moment that throttling begins. Channel C lies in the lee of a GPU.
HOT_CELSIUS = {"A": (53, 55), "B": (58, 60), "C": (67, THROTTLE_CELSIUS), "D": (59, 55)}
HOT_CELSIUS |= {"E": (48, 50), "F": (52, 54), "G": (55, 57), "H": (51, 49)}


def topology():
    count = 2 * CORES_PER_SOCKET
    cores = []
    for number in range(count):
        socket = number // CORES_PER_SOCKET
        cores.append(Core((number, number + count), socket, socket, socket))
    cpus = [tuple(sorted(cpu for core in cores if core.node == node for cpu in core.cpus)) for node in range(2)]
    return Topology(
        cpu_name="Intel(R) Xeon(R) CPU E5-2696 v4 @ 2.20GHz",
        cores=cores,
        nodes=[Node(0, cpus[0], 128 * GIB, {0: 10, 1: 21}), Node(1, cpus[1], 128 * GIB, {0: 21, 1: 10})],
        l3_domains=[L3Domain(of_node, 55 * 2**20) for of_node in cpus],
        allowed_cpus=tuple(range(2 * count)),
        allowed_memory_nodes=(0, 1),
        gpus=[Gpu(f"0000:{8 * n}3:00.0", "NVIDIA GeForce RTX 3090", n, None, "PCIe 3 x16", n) for n in range(2)],
        dimms=[
            Dimm(f"DIMM_{channel}{slot}", 16 * GIB, "DDR4", socket, channel, 2133, 2133)
            for socket, channels in enumerate(CHANNELS)
            for channel in channels
            for slot in (1, 2)
        ],
    )


def bandwidth():
    local = [Cell(node, node, 56e9, SOURCE, 88) for node in range(2)]
    remote = [Cell(node, 1 - node, 29e9, SOURCE, 141) for node in range(2)]
    curve = [CurvePoint(threads, 112e9 * math.tanh(threads / 10)) for threads in (1, 2, 4, 8, 16, 32, 44)]
    return Bandwidth(local + remote, 112e9, 44, curve, "2026-01-01T09:00:00+00:00", 0.0)


def warmth_at(second):
    """From 0 when idle to 1 when throttling begins."""
    if second <= THROTTLE_SECOND:
        return (1 - math.exp(-second / 130)) / (1 - math.exp(-THROTTLE_SECOND / 130))
    if second <= FAN_SECOND:
        return 1.03
    return 0.55 + 0.48 * math.exp(-(second - FAN_SECOND) / 45)


class Story:
    def __init__(self, machine):
        self._machine = machine
        self._noise = random.Random(0)
        self._core_shares = [self._noise.uniform(0.7, 1.3) for _ in machine.cores]

    def sample_at(self, second):
        is_prompt = second in PROMPT_SECONDS
        pace = 0.69 if THROTTLE_SECOND <= second <= FAN_SECOND + 2 else 1.0
        pace *= self._noise.gauss(1, 0.012)
        rates = (24e9, 23e9) if is_prompt else DECODE_BYTES_PER_SECOND
        cores = self._cores((0.95, 0.95) if is_prompt else (0.92, 0.5))
        return MachineSample(
            time=START + second,
            bandwidth=[Traffic("socket", n, round(rate * pace, -8), SOURCE) for n, rate in enumerate(rates)],
            links=[Traffic("socket", n, round(rate * pace, -8), SOURCE) for n, rate in enumerate((14.6e9, 3.6e9))],
            dimms=self._dimms(warmth_at(second)),
            gpus=[self._gpu(gpu, pace, is_prompt) for gpu in self._machine.gpus],
            cache_hit_rate=0.41 if is_prompt else 0.12,
            cores=cores,
            workload_cpus=round(sum(core.busy_cpus for core in cores), 1),
            tokens=TokenRates(148 * pace, 0, SOURCE) if is_prompt else TokenRates(0, DECODE_TPS * pace, SOURCE),
            experts=None if is_prompt else self._experts(second),
            gpu_work=self._gpu_work(pace),
            weight_bytes=WEIGHT_BYTES,
            free_bytes={node: 123 * GIB - held_bytes for node, held_bytes in WEIGHT_BYTES.items()},
        )

    def _cores(self, node_loads):
        readings = []
        for core, share in zip(self._machine.cores, self._core_shares, strict=True):
            load = min(1.0, round(node_loads[core.node] * share + self._noise.choice((-0.05, 0, 0, 0.05)), 2))
            readings.append(CoreReading(core.cpus, core.node, load, load, 2.8e9, False))
        return readings

    def _dimms(self, warmth):
        readings = []
        for dimm in self._machine.dimms:
            hot_celsius = HOT_CELSIUS[dimm.channel][int(dimm.label[-1]) - 1]
            celsius = round(4 * (IDLE_CELSIUS + warmth * (hot_celsius - IDLE_CELSIUS))) / 4  # a sensor's steps
            readings.append(DimmReading(dimm.label, celsius, dimm.socket, source=SOURCE))
        return readings

    def _gpu(self, gpu, pace, is_prompt):
        load = round((0.7 if is_prompt else 0.31 - 0.02 * gpu.index) * pace, 2)
        return GpuReading(
            gpu.index,
            gpu.bus_id,
            gpu.name,
            memory_used_bytes=15 * GIB,
            memory_total_bytes=24 * GIB,
            load=load,
            watts=round(105 + 200 * load),
            celsius=58 - 3 * gpu.index,
            throttle_reasons=[],
            link_generation=3,
            max_link_generation=3,
            link_width=16,
            max_link_width=16,
            sent_bytes_per_second=1e8,
            received_bytes_per_second=round((10.5e9 if is_prompt else 1.3e9 - 1e8 * gpu.index) * pace, -8),
            source=SOURCE,
        )

    def _experts(self, second):
        """The cache fills over the first minute."""
        level = round(0.46 * (1 - math.exp(-second / 22)) + self._noise.choice((-0.01, 0, 0.01)), 2)
        layers = {layer: round(level * (1 + 0.3 * math.sin(layer / 4)), 2) for layer in range(LAYERS[-1].stop)}
        return ExpertRates(sum(layers.values()) / len(layers), layers, 14.0, 2.5e9, SOURCE)

    def _gpu_work(self, pace):
        holdings = [
            GpuHolding(gpu.bus_id, tuple(layers), int(1.6 * GIB), int(3.1 * GIB), 10 * GIB)
            for gpu, layers in zip(self._machine.gpus, LAYERS, strict=True)
        ]
        return GpuWork(round(0.3 * pace, 2), round(0.17 * pace, 2), round(2.7e9 * pace, -8), holdings, SOURCE)


def write_example(path):
    machine = topology()
    story = Story(machine)
    samples = [story.sample_at(second) for second in range(2, SECONDS + 3)]
    survey = Survey(Path(), machine, [], Observations(samples[0], bandwidth()), replayed=True)
    diagnosis = Diagnosis.of([*memory.check(survey), *gpus.check(survey)], replayed=True)
    earlier_throttle = Drop("socket 0", "dimm-heat", 0, 200, 50e9, 35e9, "DIMM_C2", THROTTLE_CELSIUS)
    limits = limits_of(machine, bandwidth(), earlier_throttle)
    watch = DropWatch(machine)
    header = Header(machine, diagnosis, bandwidth(), synthetic=True)
    with path.open("wb") as file, RecordingWriter(file, header) as writer:
        for sample in samples:
            writer.add(Moment(watch.annotate(sample), limits))


if __name__ == "__main__":
    write_example(EXAMPLE)
