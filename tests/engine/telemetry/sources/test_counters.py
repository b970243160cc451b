import json
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from rigtune.engine.telemetry.sources.counters.catalogue import CATALOGUE, PMUS, choose_counters
from rigtune.engine.telemetry.sources.counters.perf_events import encode, rate_between
from rigtune.engine.telemetry.sources.counters.rates import Counters
from rigtune.engine.telemetry.sources.problem import SourceError
from support.machines import write_tree

CAS = {"events/cas_count_read": "event=0x04,umask=0x0f", "events/cas_count_write": "event=0x04,umask=0x30"}
UNITS = {"iMC": "uncore_imc", "IMC": "uncore_imc", "QPI": "uncore_qpi", "UPI": "uncore_upi", None: "cpu"}
UNITS |= {"DFPMC": "amd_df", "L3PMC": "amd_l3", "UMCPMC": "amd_umc"}
# The kernel's names for what each quantity should add up.
MEANINGS = {
    "memory_bytes": r"UNC_M_CAS_COUNT(_SCH.)?\.(RD|WR)|dram_channel_data_controller_.|umc_cas_cmd\.(rd|wr)",
    "link_bytes": r"UNC_Q_TxL_FLITS_G0\.DATA|UNC_UPI_TxL_FLITS\.ALL_DATA|remote_outbound_data_controller_."
    r"|local_socket_outbound_data_beats_link.",
    "cache_accesses": r"LONGEST_LAT_CACHE\.REFERENCE|l3_lookup_state\.all_(l3_req_typs|coherent_accesses_to_l3)",
    "cache_misses": r"LONGEST_LAT_CACHE\.MISS|l3_comb_clstr_state\.request_miss|l3_lookup_state\.l3_miss",
    "throttled_cycles": r"UNC_M_POWER_(CRIT\w*_)?THROTTLE_CYCLES.*",
}


def machine(root, identity, **pmus):
    vendor, family, model = identity.split("-")
    files = {"proc/cpuinfo": f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {int(model, 16)}"}
    files["sys/devices/system/cpu/online"] = "0-3"
    for name, own in pmus.items():
        files |= {f"{PMUS}/{name}/{file}": text for file, text in ({"cpumask": "0"} | own).items()}
    return write_tree(root, files)


def chosen(root, quantity):
    return [(choice.pmu.name, choice.terms, choice.cpu) for choice in choose_counters(root).get(quantity, [])]


def test_split_bit_ranges_fill_from_the_low_bits(tmp_path):
    write_tree(tmp_path, {"format/event": "config:0-7,32-35,59-60", "format/umask": "config:8-15"})
    assert encode(tmp_path, "event=0x1c7,umask=0x38")["config"] == 0x1_0000_38C7
    assert encode(tmp_path, "event=0x1007")["config"] == 1 << 59 | 7
    for refused in ("umask=0x100", "rdwrmask=1"):
        with pytest.raises(ValueError, match="does not take"):
            encode(tmp_path, refused)


def test_an_event_that_takes_turns_is_scaled_and_one_that_never_ran_is_unknown():
    assert rate_between((100, 0, 0), (600, 10**9, 5 * 10**8)) == 1000
    assert rate_between((100, 0, 7), (100, 10**9, 7)) is None


def test_each_die_is_opened_once_and_free_running_counters_are_not_added(tmp_path):
    free = {"events/data_read": "event=0xff,umask=0x20"}
    machine(tmp_path, "GenuineIntel-6-6A", uncore_imc_0=CAS | {"cpumask": "0,2"}, uncore_imc_free_running_0=free)
    assert chosen(tmp_path, "memory_bytes") == [
        ("uncore_imc_0", terms, cpu) for terms in CAS.values() for cpu in (0, 2)
    ]


@pytest.mark.parametrize("model", ["AD", "AE", "AF", "B6", "DD"])
def test_xeon_6_counts_both_subchannels_whatever_the_kernel_names(tmp_path, model):
    found = chosen(machine(tmp_path, f"GenuineIntel-6-{model}", uncore_imc_0=CAS), "memory_bytes")
    assert [terms for _, terms, _ in found] == [
        "event=0x5,umask=0xcf",
        "event=0x5,umask=0xf0",
        "event=0x6,umask=0xcf",
        "event=0x6,umask=0xf0",
    ]


@pytest.mark.parametrize(("model", "events"), [("23-31", 8), ("25-1", 8), ("25-21", 8), ("25-11", 0), ("26-2", 0)])
def test_zen_4_without_its_controller_pmu_gets_no_zen_3_events(tmp_path, model, events):
    assert len(chosen(machine(tmp_path, f"AuthenticAMD-{model}", amd_df={}, cpu={}), "memory_bytes")) == events
    assert chosen(tmp_path, "cache_misses") == []


def test_the_system_call_counts(tmp_path):
    """The kernel's clock event counts a billion a second, and stands in for a controller."""
    clock = {"type": 1, "format/event": "config:0-7", "events/data_reads": "event=0", "events/data_writes": "event=0"}
    counters = Counters(machine(tmp_path, "GenuineIntel-6-9E", uncore_imc=clock))
    time.sleep(0.05)
    try:
        (rate,) = counters.read()
    except SourceError as error:
        assert error.action == "unlock" or "not implemented" in error.reason
        pytest.skip(error.reason)
    assert rate["per_second"] == pytest.approx(2 * 64e9, rel=0.05)


@pytest.mark.parametrize(("writes", "expected"), [(1.0, [64 * 3]), (None, [])])
def test_a_sum_that_lacks_a_part_is_left_out(tmp_path, monkeypatch, writes, expected):
    def counter(pmu, terms, cpu):
        return SimpleNamespace(per_second=lambda: 2.0 if terms == CAS["events/cas_count_read"] else writes)

    monkeypatch.setattr("rigtune.engine.telemetry.sources.counters.rates.Counter", counter)
    rates = Counters(machine(tmp_path, "GenuineIntel-6-2D", uncore_imc_0=CAS)).read()
    assert [rate["per_second"] for rate in rates] == expected


def test_a_refused_event_is_reported(tmp_path):
    with pytest.raises(SourceError, match="does not take"):
        Counters(machine(tmp_path, "GenuineIntel-6-6A", uncore_imc_0=CAS)).read()


@pytest.fixture
def linux(request):
    return Path(request.config.getoption("--linux") or pytest.skip("needs --linux: see docs/development.md"))


@pytest.mark.parametrize(
    "identity",
    [f"GenuineIntel-6-{model}" for model in ("3F", "4F", "55", "6A", "8F", "CF", "AD")]
    + [f"AuthenticAMD-{model}" for model in ("23-1", "23-31", "25-1", "25-11", "25-A0", "26-2")],
)
def test_raw_encodings_agree_with_the_kernels_tables(tmp_path, linux, identity):
    tables = linux / "tools/perf/pmu-events/arch/x86"
    rows = [line.split(",") for line in (tables / "mapfile.csv").read_text().splitlines()]
    folder = next(
        r[2]
        for r in rows
        if re.fullmatch(r[0].replace("[:xdigit:]", "0-9A-F"), f"{identity}") or r[0].startswith(f"{identity}-")
    )
    events = [event for path in (tables / folder).glob("*.json") for event in json.loads(path.read_text())]
    events = [event for event in events if isinstance(event, dict) and "EventName" in event]
    offered = {UNITS[event.get("Unit")] for event in events if event.get("Unit") in UNITS}
    found = choose_counters(machine(tmp_path, identity, **{pmu: {} for pmu in offered}))
    for quantity, meaning in MEANINGS.items():
        theirs = {
            (UNITS[e.get("Unit")], int(e.get("EventCode", "0"), 16), int(e.get("UMask") or e.get("RdWrMask", "0"), 16))
            for e in events
            if re.fullmatch(meaning, e["EventName"])
        }
        ours = {
            (choice.pmu.name, *[*(int(number, 16) for number in re.findall("0x\\w+", choice.terms)), 0][:2])
            for choice in found.get(quantity, [])
        }
        if quantity == "throttled_cycles":  # there are more such events than counters
            assert ours <= theirs and bool(ours) == bool(theirs)
        elif quantity != "memory_bytes" or ours or "AMD" in identity:  # Intel's go by the driver's names
            assert ours == theirs, quantity


def test_named_events_and_their_sizes_agree_with_the_kernels_drivers(linux):
    intel = "".join(path.read_text() for path in linux.glob("arch/x86/events/intel/uncore_sn*.c"))
    grace = (linux / "drivers/perf/arm_cspmu/nvidia_cspmu.c").read_text()
    named = [(entry, event) for entry in CATALOGUE for event in entry.events if "=" not in event]
    assert len(named) == 12
    for entry, event in named:
        if entry.pmu == "nvidia_scf_pmu":
            assert f"ARM_CSPMU_EVENT_ATTR({event}," in grace
        else:
            scales_mib = set(re.findall(rf'\({event}\.scale,\s*"(.+)"', intel))
            assert {float(scale) * 2**20 for scale in scales_mib} == {entry.per_count}
