import pytest

from rigtune.engine.telemetry.sources.problem import SourceError
from rigtune.engine.telemetry.sources.temperatures.bmc import Bmc, parse_dimms
from rigtune.engine.telemetry.sources.temperatures.hwmon import Hwmon
from support.machines import SENSORS, hwmon, install_program, needs_sensors, write_tree

SUPERMICRO_SLOTS = [f"DIMM{channel}{slot} Temp" for channel in "ABCD" for slot in "12"]


@needs_sensors
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sensor-hpe", {"04-P1 DIMM 1-6": 34, "06-P1 DIMM 7-12": 37}),
        ("sensor-supermicro-1s-full", dict(zip(SUPERMICRO_SLOTS, (42, 43, 45, 47, 45, 46, 47, 47), strict=True))),
        ("sensor-supermicro-1s-partial", {"DIMMA1 Temp": 39, "DIMMB1 Temp": 41}),
        ("sdr-discrete-dimms", {}),
        ("sdr-elist-sample", {}),
    ],
)
def test_real_bmc_listings(name, expected):
    rows = parse_dimms((SENSORS / f"ipmitool-{name}.txt").read_text())
    assert {row["label"]: row["celsius"] for row in rows} == expected


@pytest.mark.parametrize(
    ("name", "socket"),
    [
        ("P1-DIMMA1 Temp", 0),
        ("P2-DIMME1 TEMP", 1),
        ("P1-DIMMA~D Temp", 0),
        ("DDR4_A Temp", None),
        ("DIMMG1_TEMP", None),
    ],
)
def test_names_of_modules(name, socket):
    assert [row["socket"] for row in parse_dimms(f"{name} | 51 degrees C | ok")] == [socket]


@pytest.mark.parametrize(
    "name",
    [
        "VmemABVRM Temp",
        "VR_DIMMG0_TEMP",
        "18-VR P1 Mem 1",
        "08-P1 Mem Zone",
        "DIMM Thrm Mrgn 1",
        "VDIMMAB",
        "CPU1 Temp",
    ],
)
@pytest.mark.parametrize("layout", ["{} | 51 degrees C | ok", "{} | B0h | ok | 7.1 | 51 degrees C"])
def test_look_alikes(name, layout):
    assert parse_dimms(layout.format(name)) == []


def test_a_memory_entity_needs_no_telling_name_but_must_be_no_regulator():
    listing = "Temp 4 | 04h | ok | 32.1 | 44 degrees C\nVR Mem | 05h | ok | 8.1 | 60 degrees C"
    assert [row["label"] for row in parse_dimms(listing)] == ["Temp 4"]


def test_the_bmc_is_asked_for_limits_once_and_a_lost_sensor_stays_listed(tmp_path, monkeypatch):
    script = """case "$*" in
      *dump*) echo definitions > "$5";;
      *sensor) grep -q definitions "$4" && mkdir "$0.asked" && for n in 1 2; do
        echo "P$n-DIMMA1 Temp | 5$n.000 | degrees C | ok | na | na | na | 80.000 | 85.000 | na"; done;;
      *Temperature) cat "$0.listing"; exit 1;;
    esac"""
    install_program(monkeypatch, tmp_path, "ipmitool", script)
    listing = tmp_path / "bin/ipmitool.listing"
    bmc = Bmc(write_tree(tmp_path, {"dev/ipmi0": ""}))
    listing.write_text("".join(f"P{n}-DIMMA1 Temp | B{n}h | ok | 32.{n} | 5{n} degrees C\n" for n in (1, 2)))
    assert [(row["socket"], row["celsius"]) for row in bmc.read()] == [(0, 51), (1, 52)]
    (tmp_path / "bin/ipmitool.asked").rmdir()
    listing.write_text("P1-DIMMA1 Temp | B1h | ok | 32.1 | 60 degrees C")
    assert [(row["celsius"], row["limit_celsius"]) for row in bmc.read()] == [(60, 80), (None, 80)]
    assert not (tmp_path / "bin/ipmitool.asked").exists()


def test_the_bmc_finds_sensors_by_entity_with_their_own_limits(tmp_path, monkeypatch):
    script = """case "$*" in
      *sensor)
        echo "Temp | 0x0 | discrete | 0x0080 | na | na | na | na | na | na"
        echo "Temp | 61.000 | degrees C | ok | na | na | na | 95.000 | 99.000 | na"
        echo "Temp | na | | na | na | na | na | 70.000 | 75.000 | na"
        echo "Temp | 44.000 | degrees C | ok | na | na | na | 82.000 | 87.000 | na";;
      *Temperature)
        echo "Temp | 01h | ok |  3.1 | 61 degrees C"
        echo "Temp | 02h | ns |  8.1 | No Reading"
        echo "Temp | 03h | ok |  8.2 | 44 degrees C";;
    esac"""
    install_program(monkeypatch, tmp_path, "ipmitool", script)
    bmc = Bmc(write_tree(tmp_path, {"dev/ipmi0": ""}))
    for _ in range(2):
        assert [(row["label"], row["celsius"], row["limit_celsius"]) for row in bmc.read()] == [("Temp (3)", 44, 82)]


def test_a_failing_ipmitool_is_quoted(tmp_path, monkeypatch):
    install_program(monkeypatch, tmp_path, "ipmitool", "echo Get Device ID command failed >&2; exit 1")
    with pytest.raises(SourceError, match="Get Device ID command failed"):
        Bmc(write_tree(tmp_path, {"dev/ipmi0": ""})).read()


def test_hwmon_drivers(tmp_path):
    files = hwmon(0, "coretemp", temp1_input=70000, temp1_label="Package id 0")
    files |= hwmon(1, "spd5118", temp1_input=48250, temp1_max=55000, temp1_crit=85000)
    files |= hwmon(2, "dell_smm", temp1_input=60000, temp1_label="CPU", temp2_input=41000, temp2_label="SODIMM")
    files |= hwmon(2, "dell_smm", temp10_input=43000, temp10_label="SODIMM")
    files |= hwmon(3, "hp_wmi_sensors", temp1_input=99000, temp1_label="CPU0 Memory Temperature", temp1_fault=1)
    files |= hwmon(4, "peci_dimmtemp.cpu1", temp1_input=52000, temp1_label="DIMM A1")
    files |= hwmon(5, "amdgpu", temp3_input=80000, temp3_label="Memory")
    write_tree(tmp_path, files)
    (tmp_path / "sys/class/hwmon/hwmon1/device").symlink_to("../1-0051")
    assert [(dimm.label, dimm.celsius, dimm.socket, dimm.limit_celsius) for dimm in Hwmon(tmp_path).read()] == [
        ("spd5118 1-0051", 48.25, None, 85),
        ("SODIMM", 41, None, None),
        ("SODIMM (2)", 43, None, None),
        ("CPU0 Memory Temperature", None, 0, None),
        ("CPU1 DIMM A1", 52, 1, None),
    ]
