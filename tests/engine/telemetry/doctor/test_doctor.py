import json
from dataclasses import replace

import pytest

from rigtune import InputError
from rigtune.engine.base.events import ignore
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.telemetry.actions import for_window
from rigtune.engine.telemetry.doctor.examination import _shows_cure, diagnose, take_survey
from rigtune.engine.telemetry.doctor.snapshot import snapshot_text, unpack
from rigtune.engine.telemetry.doctor.survey import Observations
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis, Finding, Passed, Unchecked
from rigtune.engine.telemetry.readings import (
    Bandwidth,
    DimmReading,
    Drop,
    GpuReading,
    MachineSample,
    ProcessReading,
    Unavailable,
)
from rigtune.engine.telemetry.records import Soak, SoakPoint
from support.machine_trees import TREES
from support.machines import EXPECTED, made_up_machine, root_of, udev_slots, write_two_sockets
from support.models import DATA

FULL = {f"P{socket}_DIMM{channel}1": 32 for socket in (1, 2) for channel in "ABCD"}
GOVERNOR = "sys/devices/system/cpu/cpu0/cpufreq/scaling_"
GIB = 2**30


@pytest.fixture
def survey_of(tmp_path):
    def survey_of(files=None, sample=None, **observed):
        survey = take_survey(write_two_sockets(tmp_path / "machine", files), None, False, ignore)
        return replace(survey, observed=Observations(MachineSample(0, **sample or {}), **observed))

    return survey_of


def found(survey):
    diagnosis = diagnose(survey)
    assert all(check.title for check in diagnosis.findings + diagnosis.passed + diagnosis.unchecked)
    return {finding.id: finding for finding in diagnosis.findings}


@pytest.mark.parametrize(
    ("check", "bad", "good", "remedy"),
    [
        ("numa-balancing", 1, 0, "sudo sysctl kernel.numa_balancing=0"),
        ("zone-reclaim", 1, 0, "sudo sysctl vm.zone_reclaim_mode=0"),
        ("huge-pages", "always madvise [never]", "always [madvise] never", "echo madvise"),
        ("cpu-governor", "powersave", "performance", "echo performance"),
        ("swap", "SwapTotal: 9000000 kB\nSwapFree: 1000 kB", "SwapTotal: 9000 kB\nSwapFree: 9000 kB", "swapoff"),
        ("cpu-quota", "250000 100000", "max 100000", "at most 2 threads"),
    ],
)
def test_kernel_settings(survey_of, check, bad, good, remedy):
    path = {
        "numa-balancing": "proc/sys/kernel/numa_balancing",
        "zone-reclaim": "proc/sys/vm/zone_reclaim_mode",
        "huge-pages": "sys/kernel/mm/transparent_hugepage/enabled",
        "cpu-governor": f"{GOVERNOR}governor",
        "swap": "proc/meminfo",
        "cpu-quota": "sys/fs/cgroup/cpu.max",
    }[check]
    mounts = {"proc/mounts": "cgroup2 /sys/fs/cgroup cgroup2 rw"}
    findings = found(survey_of(mounts | {path: bad}))
    assert list(findings) == [check] and remedy in findings[check].remedy
    assert check in [passed.id for passed in diagnose(survey_of({path: good})).passed]


def test_powersave_is_grave_only_where_it_pins_the_clock(survey_of):
    for driver, severity in (("acpi-cpufreq", "high"), ("intel_pstate", "low")):
        files = {f"{GOVERNOR}governor": "powersave", f"{GOVERNOR}driver": driver}
        assert found(survey_of(files))["cpu-governor"].severity == severity


def test_what_cannot_be_read_is_neither_passed_nor_found(survey_of):
    diagnosis = diagnose(survey_of())
    assert diagnosis.findings == [] and [check.id for check in diagnosis.passed] == ["cpu-quota"]
    assert {"empty-channels", "hot-dimms", "pcie-link", "swap"} <= {check.id for check in diagnosis.unchecked}


@pytest.mark.parametrize(
    ("findings", "passed", "unchecked", "expected"),
    [
        (0, 3, 5, "Incomplete: 5 of 8 checks could not be made. The other 3 found no problem."),
        (0, 8, 0, "All 8 checks passed."),
        (1, 2, 5, "1 problem found, and 5 of 8 checks could not be made."),
        (2, 6, 0, "2 problems found in 8 checks."),
    ],
)
def test_the_summary_counts_the_checks_that_were_not_made(findings, passed, unchecked, expected):
    found = [Finding("swap", "low", "", "")] * findings
    assert Diagnosis(found, [Passed("swap", "")] * passed, [Unchecked("swap", "")] * unchecked).describe() == expected


def test_a_terminal_is_told_the_command_the_window_the_button_and_a_capture_neither(survey_of):
    survey = survey_of(sample={"dimms": [DimmReading("A1", 90)]}, slots_problem="Locked.", slots_action="unlock")

    def advice(replayed):
        diagnosis = diagnose(replace(survey, replayed=replayed))
        texts = [(finding.remedy, finding.action) for finding in diagnosis.findings]
        return texts + [(check.reason, check.action) for check in diagnosis.unchecked]

    commands = ("rigtune bandwidth.", "rigtune bandwidth --soak 10m", "--unlock")
    buttons = ("Press Measure this machine", "run a heat soak", "Press Unlock")
    for text, expected in (
        (" ".join(text for text, _ in advice(False)), commands),
        (" ".join(for_window(text, action) for text, action in advice(False)), buttons),
        (" ".join(for_window(text, action) for text, action in advice(True)), ()),
    ):
        assert tuple(words for words in commands + buttons if words in text) == expected


def test_denied_cpus_and_memory_are_findings(survey_of):
    findings = found(take_survey(root_of("gpu-nodes"), None, False, ignore))
    assert findings["denied-cpus"].severity == "high"
    assert findings["denied-cpus"].evidence.startswith("8 of the 16 CPUs (88-95) are denied")
    assert findings["denied-memory"].evidence.startswith("The memory of node 8 is denied")
    only_siblings = found(survey_of({"proc/self/status": "Cpus_allowed_list:\t0-7"}))
    assert [(finding.id, finding.severity) for finding in only_siblings.values()] == [("denied-cpus", "low")]


def test_a_busy_machines_bandwidth_is_not_judged(survey_of):
    diagnosis = diagnose(survey_of(udev_slots(**FULL), bandwidth=Bandwidth([], 60e9, 8, other_cpus=3)))
    assert "busy machine" in {check.id: check.reason for check in diagnosis.unchecked}["low-bandwidth"]


def test_an_empty_channel_ranks_first_and_names_its_slot(survey_of):
    findings = found(survey_of(udev_slots(**FULL | {"P2_DIMMD1": 0, "P2_DIMMD2": 0, "P1_DIMMA2": 32})))
    assert list(findings) == ["empty-channels", "uneven-channels", "uneven-sockets", "dimm-speed"]
    assert "Socket 1 has DIMMs on 3 of 4 channels" in findings["empty-channels"].evidence
    assert findings["empty-channels"].remedy == "Add 1 matching DIMM, in P2_DIMMD1."


@pytest.mark.parametrize(("gbps", "threads", "is_low"), [(110, 8, False), (60, 8, True), (60, 2, False)])
def test_measured_against_theoretical_bandwidth(survey_of, gbps, threads, is_low):
    finding = found(survey_of(udev_slots(**FULL), bandwidth=Bandwidth([], gbps * 1e9, threads))).get("low-bandwidth")
    assert bool(finding) == is_low and (not finding or "44% of the theoretical 136.5 GB/s" in finding.evidence)


@pytest.mark.parametrize(
    ("celsius", "point", "severity"), [(50, None, None), (70, None, "medium"), (70, 78, None), (76, 78, "high")]
)
def test_heat_is_judged_by_this_machines_point(survey_of, celsius, point, severity):
    throttle = point and Drop("node 0", "dimm-heat", 0, 300, 60e9, 40e9, "A1", point)
    findings = found(survey_of(sample={"dimms": [DimmReading("A1", celsius)]}, throttle=throttle))
    assert getattr(findings.get("hot-dimms"), "severity", None) == severity
    assert ("dimm-throttle" in findings) == bool(point)


@pytest.mark.parametrize(
    ("load", "generation", "width", "severity"),
    [(0, 1, 16, None), (0.9, 3, 16, None), (0.9, 1, 16, "medium"), (0.9, 3, 8, "high")],
)
def test_a_link_is_judged_under_load(survey_of, load, generation, width, severity):
    link = {"link_generation": generation, "max_link_generation": 3, "link_width": width, "max_link_width": 16}
    findings = found(survey_of(sample={"gpus": [GpuReading(0, "0000:03:00.0", "GPU", load=load, **link)]}))
    assert getattr(findings.get("pcie-link"), "severity", None) == severity


@pytest.mark.parametrize(
    ("cpus", "own", "model", "expected"),
    [
        ([0, 1, 4, 5], {0: GIB, 1: GIB}, {}, []),
        ([0, 8, 1, 9], {0: GIB}, {}, ["shared-cores"]),
        ([0, 1], {1: GIB}, {}, ["weights-on-wrong-node"]),
        ([0, 1, 4, 5], {1: GIB // 10}, {1: 9 * GIB}, ["cached-model-on-wrong-node"]),
        ([], {1: GIB}, {}, []),
    ],
)
def test_a_process(survey_of, cpus, own, model, expected):
    sample = {"process": ProcessReading(1, "llama-server", 4, 0, own, model)}
    assert list(found(survey_of(sample=sample, busy_threads=[cpus] * 3))) == expected


def test_a_power_cap_is_no_fault_but_heat_is(survey_of):
    for reasons, expected in ((["power cap"], []), (["power cap", "heat"], ["gpu-throttle"])):
        assert list(found(survey_of(sample={"gpus": [GpuReading(0, "", "", throttle_reasons=reasons)]}))) == expected


def test_a_sensors_own_alarm_counts(survey_of):
    findings = found(survey_of(sample={"dimms": [DimmReading("A1", 60, limit_celsius=60)]}))
    assert findings["hot-dimms"].severity == "high"


def test_a_speed_that_is_only_rounded_differently_is_the_rated_one(survey_of):
    slots = {name: text.replace("=2400", "=2134") for name, text in udev_slots(**FULL).items()}
    assert not found(survey_of(slots))


@pytest.mark.parametrize(
    ("year", "node", "seconds", "throttles", "cured"),
    [
        (2026, 0, 600, False, True),
        (2020, 0, 600, False, False),
        (2026, 1, 600, False, False),
        (2026, 0, 320, False, False),
        (2026, 0, 600, True, False),
    ],
)
def test_only_a_later_longer_clean_soak_of_that_memory_shows_a_cure(year, node, seconds, throttles, cured):
    drop = Drop("socket 0", "dimm-heat", 1.7e9, 300, 60e9, 40e9)  # in 2023
    soak = Soak(f"{year}-01-01T00:00:00+00:00", (node,), 8, [SoakPoint(seconds, {}, None)], [drop] if throttles else [])
    assert _shows_cure(soak, drop, made_up_machine()) == cured


def test_a_gpu_on_the_far_socket(survey_of):
    sample = {"process": ProcessReading(1, "llama-server", 2, 0, {0: GIB}, uses_cuda=True)}
    assert not found(survey_of(sample=sample, busy_threads=[[0, 1]]))
    far = survey_of({"sys/bus/pci/devices/0000:03:00.0/numa_node": 1}, sample, busy_threads=[[0, 1]])
    assert "--cpunodebind=1" in found(far)["far-gpu"].remedy


def reopened(survey, folder):
    (folder / "snapshot.json").write_text(snapshot_text(survey))
    unpack(folder / "snapshot.json", folder / "unpacked")
    return take_survey(folder / "unpacked", None, False, ignore)


def test_a_snapshot_gives_the_same_diagnosis_and_no_secret(survey_of, tmp_path):
    files = udev_slots(**FULL | {"P1_DIMMA1": 0}) | {
        "proc/cpuinfo": "model name : Made-up CPU\nSerial : secret",
        "proc/sys/kernel/hostname": "secret",
        "proc/self/cgroup": "0::/secret",
        "proc/mounts": "cgroup2 /sys/fs/cgroup cgroup2 rw",
        "sys/fs/cgroup/secret/cpu.max": "150000 100000",
    }
    sample = {
        "process": ProcessReading(1, "secret", 2, 0, {1: GIB}),
        "unavailable": {"tokens": Unavailable("Failed: '/home/secret/x'.")},
    }
    survey = survey_of(files, sample, busy_threads=[[0, 8]])
    assert "secret" not in snapshot_text(survey)
    assert diagnose(reopened(survey, tmp_path)) == diagnose(survey) and len(diagnose(survey).findings) == 6


@pytest.mark.parametrize("key", [*TREES, *EXPECTED])
def test_every_machine_survives_a_snapshot(key, tmp_path):
    survey = take_survey(root_of(key), None, False, ignore)
    again = reopened(survey, tmp_path)
    assert again.topology == survey.topology and diagnose(again) == diagnose(survey)


def test_format_1_still_opens(tmp_path):
    unpack(DATA / "snapshots" / "format-1.json", tmp_path)
    assert len(read_topology(tmp_path).gpus) == 2
    assert {"empty-channels", "dimm-throttle", "shared-cores"} <= set(found(take_survey(tmp_path, None, False, ignore)))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2}, "Upgrade"),
        ({"files": {"sys/../../outside": ""}}, "lists the file"),
        ({"files": {"/sys/absolute": ""}}, "lists the file"),
        ({"files": {"sys/a": "", "sys/a/b": ""}}, "not a snapshot"),
        ({"observations": 3}, "not a snapshot"),
    ],
)
def test_a_bad_snapshot_is_refused(tmp_path, change, words):
    sample = json.loads((DATA / "snapshots" / "format-1.json").read_text())
    (tmp_path / "bad.json").write_text(json.dumps(sample | change))
    with pytest.raises(InputError, match=words):
        unpack(tmp_path / "bad.json", tmp_path / "inside")
    assert not (tmp_path / "outside").exists()
