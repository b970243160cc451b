import shutil

import msgspec
import pytest

from rigtune.engine.machine.memory.dimms import Dimm
from rigtune.engine.telemetry.readings import Drop
from rigtune.engine.telemetry.records import Records, Soak, SoakPoint
from support.machines import made_up_machine
from support.models import DATA


@pytest.fixture
def notices():
    return []


@pytest.fixture
def records(notices):
    return Records(made_up_machine(), notices.append)


def drop(cause, celsius):
    return Drop("node 0", cause, 0, 300, 60e9, 40e9, "A1", celsius)


def test_the_throttle_point_is_remembered_for_this_machine_alone(records):
    records.remember([drop("competing-process", 50)], in_soak=True)
    assert records.throttle() is None
    for celsius, in_soak, expected in ((70, False, 70), (78, True, 78), (60, False, 78), (77, True, 77)):
        records.remember([drop("dimm-heat", celsius)], in_soak)
        assert records.throttle().celsius == expected
    assert Records(made_up_machine(sockets=1), print).throttle() is None


def test_format_1_still_opens_and_a_damaged_record_is_kept_and_skipped(records, notices):
    shutil.copytree(DATA / "records" / "format-1", records.folder)
    (damaged := records.folder / "ceiling-99990101T000000.000000.json").write_text("{")
    assert records.bandwidth().total_bytes_per_second == 110e9 and records.throttle().celsius == 78
    assert next(records.newest_first(Soak)).trace[0].hottest_celsius == 60
    assert len(notices) == 1 and damaged.name in notices[0].message and damaged.exists()


@pytest.mark.parametrize("unknown", [["channel"], ["socket"], ["socket", "channel"]])
def test_records_from_before_the_slots_could_be_placed_are_still_found(unknown):
    dimm = Dimm("A1", 2**34, "DDR4", socket=0, channel="A1")
    earlier = made_up_machine(cpu_name=None, dimms=[msgspec.structs.replace(dimm, **dict.fromkeys(unknown))])
    Records(earlier, print).remember([drop("dimm-heat", 78)], in_soak=True)
    assert Records(made_up_machine(dimms=[dimm], cpu_name_is_decoded=True), print).throttle().celsius == 78


def test_soaks_are_compared_over_the_time_that_both_ran():
    def soak(seconds, warming_per_second, drops):
        def point(second):
            celsius = 40 + second * warming_per_second
            return SoakPoint(second, {0: 60e9 if celsius < 78 else 40e9}, celsius)

        return Soak("2026-01-02T03:04:05+00:00", (0,), 8, [point(n + 1) for n in range(seconds)], drops)

    lines = soak(1000, 0.02, []).describe(soak(500, 0.1, [drop("dimm-heat", 78)]))
    assert "reached 60 °C" in lines[0] and lines[1] == "No lasting drop was seen."
    assert "throttled: after 500 s, 60.0 against 40.0 GB/s (+50%), and the hottest DIMM 50 against 90 °C" in lines[2]
