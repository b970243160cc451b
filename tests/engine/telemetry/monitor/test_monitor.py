import csv
import io
import mmap
import os
import subprocess
import threading
import time
import tracemalloc

import numpy as np
import pytest

from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.rate_board import Post, posting
from rigtune.engine.telemetry.monitor.interpretation import headline, limits_of
from rigtune.engine.telemetry.monitor.polled import Polled
from rigtune.engine.telemetry.monitor.sampling import Monitor, _posted_traffic
from rigtune.engine.telemetry.monitor.series import CsvLog, Figure, Series, Tallies, figures_of
from rigtune.engine.telemetry.monitor.timeline import Timeline
from rigtune.engine.telemetry.readings import (
    Bandwidth,
    Cell,
    CoreReading,
    DimmReading,
    GpuReading,
    Limits,
    MachineSample,
    ProcessReading,
    Traffic,
)
from rigtune.engine.telemetry.sources.counters.rates import Counters
from rigtune.engine.telemetry.sources.counters.resctrl import Resctrl
from rigtune.engine.telemetry.sources.cpus import Cpus
from rigtune.engine.telemetry.sources.process_pages import parse_pages
from support.machine_trees import write_machine
from support.machines import hwmon, made_up_machine, write_tree, write_two_sockets

SERIES = Series("bandwidth", "node 0", "GB/s")


def next_sample(monitor):
    return next(monitor.samples(0.02, wait_seconds=30))


def mbm(*counts):
    return {f"sys/fs/resctrl/mon_data/mon_L3_0{7 - n}/mbm_total_bytes": count for n, count in enumerate(counts)}


def test_bandwidth_comes_from_the_best_source(tmp_path, monkeypatch):
    root = write_two_sockets(tmp_path)

    def sources():
        with Monitor(read_topology(root), root=root) as monitor:
            sample = next_sample(monitor)
        return [(part.place, part.source) for part in sample.bandwidth], sample

    found, sample = sources()
    assert found == [] and "resctrl" in sample.unavailable["bandwidth"].remedy and sample.cache_hit_rate is None
    with posting() as post:
        post(Post(0, 12.5, {1: 5e9}, "estimated: bytes", 4))
        found, sample = sources()
        assert found == [("node 1", "estimated: bytes")] and sample.tokens.decode_tps == 12.5
        write_tree(root, mbm(1, 2))
        assert [place for place, source in sources()[0] if "resctrl" in source] == ["node 0", "node 1"]
        counted = {"memory_bytes": 9e9, "cache_accesses": 100, "cache_misses": 75}
        rates = [{"quantity": q, "pmu": "uncore_imc", "package": 1, "per_second": n} for q, n in counted.items()]
        monkeypatch.setattr(Counters, "read", lambda self: rates)
        found, sample = sources()
    assert found == [("socket 1", "measured: uncore_imc counters")] and sample.cache_hit_rate == 0.25
    assert sources()[1].tokens is None


def test_counters_name_a_socket_by_its_place_and_not_by_the_firmwares_id(tmp_path, monkeypatch):
    root = write_tree(write_machine("arm-hybrid", tmp_path), {"proc/stat": "cpu 0"})
    rate = {"quantity": "memory_bytes", "pmu": "nvidia_scf_pmu", "package": 8442, "per_second": 9e9}
    monkeypatch.setattr(Counters, "read", lambda self: [rate])
    with Monitor(read_topology(root), root=root) as monitor:
        assert [part.place for part in next_sample(monitor).bandwidth] == ["socket 1"]


def test_resctrl_maps_caches_to_nodes_adds_groups_and_skips_bad_counts(tmp_path):
    group = "sys/fs/resctrl/batch/mon_data/mon_L3_07/mbm_total_bytes"
    root = write_two_sockets(tmp_path, mbm(0, 0) | {group: 0})
    source = Resctrl(root, read_topology(root))
    write_tree(root, mbm(100, 100) | {group: 200})
    first, second = source.read()
    assert (first.id, second.id) == (0, 1) and first.bytes_per_second == pytest.approx(3 * second.bytes_per_second)
    write_tree(root, mbm(50, "Unavailable"))
    assert source.read() == []


def test_a_lost_sensor_leaves_a_gap_with_its_age_and_the_rest_goes_on(tmp_path):
    sensors = hwmon(0, "dell_smm", temp1_input=41000, temp1_label="SODIMM", temp2_input=50000, temp2_label="SODIMM")
    root = write_two_sockets(tmp_path, sensors)
    with Monitor(read_topology(root), root=root) as monitor:
        assert "dimms" not in next_sample(monitor).unavailable
        (root / "sys/class/hwmon/hwmon0/temp1_input").unlink()
        sample = next_sample(monitor)
    assert [dimm.celsius for dimm in sample.dimms] == [None, 50]
    assert sample.unavailable["dimms"].reason.startswith("SODIMM last gave a reading")
    assert [figure.value for figure in figures_of(sample) if figure.series.panel == "dimms"] == [50]


def test_a_hung_source_is_reported_and_recovers():
    answer = threading.Event()
    source = Polled("the bus", lambda: answer.wait() and 7, patience_seconds=0)
    source.ask()
    assert source.answer(0.01).reason.startswith("No answer from the bus")
    answer.set()
    assert source.answer(30) == 7
    source.close()


def test_a_cores_load_clock_and_throttling(tmp_path):
    cpu0 = "sys/devices/system/cpu/cpu0"
    count = f"{cpu0}/thermal_throttle/core_throttle_count"
    root = write_two_sockets(tmp_path, {f"{cpu0}/cpufreq/scaling_cur_freq": 2_400_000, count: 0})
    source = Cpus(root, read_topology(root))
    write_tree(root, {"proc/stat": "cpu 0\ncpu0 20 0 5 70 5 0 0 0 20 0\ncpu8 50 0 0 25 0 0 0 25 0 0", count: 3})
    first, second, *_ = source.read()
    assert first == CoreReading((0, 8), 0, 0.75, 1.0, 2.4e9, True)
    assert (second.load, second.hz, second.throttled) == (None, None, None)


def test_pages_by_kind_node_and_policy():
    pages = parse_pages(
        "7f00 prefer (many):0-1 anon=512 dirty=512 N0=256 N8=256 kernelpagesize_kB=4\n"
        "7f10 default file=/m/my\\040model.gguf mapped=1024 N8=1024 kernelpagesize_kB=4\n"
        "7f20 bind:0 file=/anon_hugepage\\040(deleted) huge anon=2 dirty=2 N0=2 kernelpagesize_kB=2048\n"
        "7f30 default file=/usr/lib/libcuda.so.1 mapped=9 N0=9 kernelpagesize_kB=4\n"
        "7f40 default\n"
    )
    assert (pages["own_bytes"], pages["model_bytes"]) == ({0: 5 * 2**20, 8: 2**20}, {8: 4 * 2**20})
    assert pages["policies"] == ["default", "bind:0", "prefer (many):0-1"] and pages["uses_cuda"]


def test_a_mapped_model_is_found_in_a_real_process(tmp_path):
    (tmp_path / "a model.gguf").write_bytes(bytes(2**22))
    with (tmp_path / "a model.gguf").open() as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        mapped.read()
        with Monitor(read_topology(), os.getpid()) as monitor:
            sample = next_sample(monitor)
    if "pages" in sample.unavailable:
        pytest.skip(str(sample.unavailable["pages"]))
    assert sum(sample.process.model_bytes.values()) >= 2**22 and sample.process.own_bytes


def test_samples_end_with_the_process_even_if_nobody_reaps_it():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child, Monitor(read_topology(), child.pid) as monitor:
        assert next_sample(monitor).process.name == "cat"
        child.stdin.close()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert list(monitor.samples(0.01)) == []


@pytest.mark.parametrize(
    ("rates", "words"),
    [
        ((45, 44), "memory bandwidth"),
        ((45, 2), "memory of node 0"),
        ((45,), "memory of node 0"),
        ((20, 20), "the cores"),
    ],
)
def test_the_likely_bottleneck(rates, words):
    limits = limits_of(
        made_up_machine(), Bandwidth([Cell(0, 0, 50e9), Cell(0, 1, 9e9), Cell(1, 1, 50e9)], 1e11, 8), None
    )
    traffic = [Traffic("node", node, rate * 1e9, "estimated: bytes") for node, rate in enumerate(rates)]
    text = headline(MachineSample(time.time(), traffic, workload_cpus=8), limits)
    assert words in text and f"(estimated), {sum(rates)}% of the ceiling" in text


@pytest.mark.parametrize(
    ("readings", "words"),
    [
        ({"process": ProcessReading(1, "server", 8, 400e6)}, "the disk"),
        ({"gpus": [GpuReading(3, "", "", load=0.95)]}, "GPU 3"),
        ({"dimms": [DimmReading("A1", 78)]}, "heat: A1"),
        ({"workload_cpus": 0.1}, "Idle"),
    ],
)
def test_bottlenecks_other_than_bandwidth(readings, words):
    assert words in headline(MachineSample(0, **{"workload_cpus": 8} | readings), Limits(throttle_celsius=78))


def test_a_tally_keeps_its_range_over_a_gap():
    tallies = Tallies()
    for value in (20, 5, 125):
        tallies.add([Figure(SERIES, value, "measured")])
    tallies.add([])
    assert tallies[SERIES].cells() == ["unavailable", "5.00", "125", "50.0"]


def test_a_sensors_name_stays_text_in_a_spreadsheet():
    file = io.StringIO()
    CsvLog(file).write(0, figures_of(MachineSample(0, dimms=[DimmReading('=1+1,"DIMM"', 40.5)])))
    (row,) = csv.DictReader(io.StringIO(file.getvalue()))
    assert (row["name"], row["value"], row["time"]) == ('\'=1+1,"DIMM"', "40.5", "1970-01-01T00:00:00.000+00:00")


def test_the_timeline_wraps_keeps_spikes_and_shows_gaps():
    timeline = Timeline(capacity=1000)
    for second in [*range(2400), *range(2420, 2500)]:
        timeline.add(second, [Figure(SERIES, 99 if second == 2000 else 1, "measured")])
    times = [at for at, _ in timeline]
    assert len(times) == 1000 and times == sorted(times) and times[-1] == 2499
    thinned = timeline.curve(SERIES, 2499, 10**4, most_points=50)[1]
    assert len(thinned) == 50 and np.nanmax(thinned) == 99
    assert np.isnan(timeline.curve(SERIES, 2499, 120, 1000)[1]).sum() == 1
    assert timeline.figures_at(2000.3, [SERIES]) == [Figure(SERIES, 99, "measured")]
    assert timeline.figures_at(2410, [SERIES]) == []


def test_the_timeline_does_not_grow():
    timeline, figures = Timeline(capacity=4000), [Figure(SERIES, 1, "measured")]
    timeline.add(0, figures)
    tracemalloc.start()
    for second in range(1, 10_000):
        timeline.add(second, figures)
    grown_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown_bytes < 10_000


def test_a_sum_with_an_estimate_in_it_is_an_estimate():
    measured = Post(None, None, {0: 1e9}, "a count", 1, node_bytes_are_measured=True)
    estimated = Post(0, 1, {0: 2e9}, "the engine's guess", 1)
    for posts in ([measured, estimated], [estimated, measured]):
        assert [(part.bytes_per_second, part.source) for part in _posted_traffic(posts)] == [
            (3e9, "the engine's guess")
        ]
