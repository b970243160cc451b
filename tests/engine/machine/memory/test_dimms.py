import re
import subprocess

import pytest

from rigtune.engine.machine.cpu_models import memory_channels
from rigtune.engine.machine.memory.channels import populations
from rigtune.engine.machine.memory.dimms import dmidecode_records, udev_records
from rigtune.engine.machine.topology import read_topology
from support.machines import (
    SENSORS,
    made_up_machine,
    needs_captures,
    needs_sensors,
    root_of,
    udev_slots,
    write_two_sockets,
)

XEON_E5 = "Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz"


@needs_sensors
@pytest.mark.parametrize(
    ("board", "cpu", "slots", "gib", "per_socket"),  # for each socket: DIMMs, filled channels, channels
    [
        ("asrockrack-romed8", "", 8, 64, [(4, 4, 8)]),
        ("asus-wrx90-ddr5", "", 8, 64, [(8, 8, 8)]),
        ("dell-t7910", XEON_E5, 16, 16, [(4, 4, 4), (4, 4, 4)]),
        ("gigabyte-mz72", "", 16, 64, [(8, 8, 8), (8, 8, 8)]),
        ("hp-z840", XEON_E5, 16, 8, [(4, 4, 4)]),
        ("supermicro-x10dri", XEON_E5, 16, 8, [(2, 2, 4), (2, 2, 4)]),
        ("supermicro-x11dpi", "", 16, 16, [(6, 6, 6), (6, 6, 6)]),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_real_firmware_tables(board, cpu, slots, gib, per_socket, line_end):
    records = dmidecode_records((SENSORS / f"dmidecode-t17-{board}.txt").read_text().replace("\n", line_end))
    topology = made_up_machine(sockets=len(per_socket), cpu_name=cpu).with_slots(records)
    assert len(topology.dimms + topology.empty_slots) == slots
    assert {dimm.size_bytes for dimm in topology.dimms} == {gib * 2**30}
    assert len({dimm.label for dimm in topology.dimms}) == sum(dimms for dimms, _, _ in per_socket)
    assert [(len(s.dimms), s.filled_channels, s.channels) for s in populations(topology)] == per_socket


@needs_sensors
def test_the_peak_follows_the_configured_speed():
    records = dmidecode_records((SENSORS / "dmidecode-t17-hp-z840.txt").read_text())
    topology = made_up_machine(sockets=1, cpu_name=XEON_E5).with_slots(records)
    assert topology.dimms[0].describe() == "CPU0-DIMM1: 8.0 GiB DDR4 at 1866 MT/s (rated 2133 MT/s)"
    assert populations(topology)[0].peak_bytes_per_second == 4 * 1866e6 * 8


@needs_sensors
def test_udev_lists_no_flash_chip():
    topology = made_up_machine().with_slots(udev_records((SENSORS / "udev-dmi-hp-z600.txt").read_text()))
    assert [(dimm.socket, dimm.type) for dimm in topology.dimms] == [(0, "DDR3")] * 2 + [(1, "DDR3")] * 2
    assert [slot.label for slot in topology.empty_slots] == ["CPU0 DIMM3", "CPU1 DIMM3"]


@needs_captures
def test_raw_firmware_entries_agree_with_hwloc():
    root = root_of("xeon-2s-dimms")
    variables = {"HWLOC_FSROOT": str(root), "HWLOC_COMPONENTS": "linux,stop", "PATH": "/usr/bin"}
    listing = subprocess.check_output(["lstopo-no-graphics", "-v"], env=variables, text=True)
    topology = read_topology(root)
    assert [dimm.label for dimm in topology.dimms] == re.findall(r'DeviceLocation="(\w+)', listing) != []
    assert [socket.filled_channels for socket in populations(topology)] == [4, 4]
    assert sum(dimm.size_bytes for dimm in topology.dimms) == pytest.approx(
        sum(node.memory_bytes for node in topology.nodes), rel=0.01
    )


def board(cpu, sockets, locators, banks=("",)):
    """A locator that ends in * holds a DIMM. The banks share the slots out evenly."""
    records = [
        {
            "LOCATOR": locator.rstrip("*").replace("~", " "),
            "BANK_LOCATOR": banks[index * len(banks) // len(locators.split())],
            "SIZE": str(2**34) if locator.endswith("*") else "",
            "SPEED_MTS": "2400",
        }
        for index, locator in enumerate(locators.split())
    ]
    return made_up_machine(sockets=sockets, cpu_name=cpu).with_slots(records)


def slots(form, letters, numbers, filled):
    names = [(f"{letter}{number}", form.format(letter, number)) for letter in letters for number in numbers]
    return " ".join(f"{locator}*" if name in filled.split() else locator for name, locator in names)


@pytest.mark.parametrize(
    ("topology", "expected"),  # for each socket: filled channels, channels, and the slots to fill
    [
        pytest.param(
            board(XEON_E5, 2, slots("{}{}", "AB", range(1, 13), "A1 A2 A3 A4 B1 B2 B5 B6")),
            [(4, 4, []), (2, 4, ["B3", "B4"])],
            id="PowerEdge R730",
        ),
        pytest.param(
            board("Intel(R) Xeon(R) Gold 6230 CPU", 1, slots("DIMM_{}{}", "AB", range(1, 13), "A1 A2 A4 A5 A7")),
            [(4, 6, ["DIMM_A3", "DIMM_A6"])],
            id="PowerEdge with one CPU of two",
        ),
        pytest.param(
            board("AMD EPYC 9254", 1, slots("{}{}", "A", range(1, 13), "A1 A2 A3 A4 A5 A6 A7 A8")),
            [(8, 12, ["A9", "A10", "A11", "A12"])],
            id="PowerEdge R6615",
        ),
        pytest.param(
            board("Intel(R) Xeon(R) W-2245 CPU", 1, "DIMM3 DIMM7 DIMM1* DIMM5* DIMM4 DIMM8 DIMM2* DIMM6*"),
            [(2, 4, ["DIMM3", "DIMM4"])],
            id="Precision 5820",
        ),
        pytest.param(
            board("Intel(R) Xeon(R) w7-2495X", 1, slots("CPU{}-DIMM{}", "0", range(1, 9), "01 02 03 04")),
            [(2, 4, ["CPU0-DIMM6", "CPU0-DIMM8"])],
            id="HP Z4",
        ),
        pytest.param(
            board(XEON_E5, 2, slots("DIMM_{}{}", "ABCDEFGH", "12", "A1 B1 C1 D1 E1 E2 G1"), ("NODE 1", "NODE 2")),
            [(4, 4, []), (2, 4, ["DIMM_F1", "DIMM_H1"])],
            id="two X99 sockets",
        ),
        pytest.param(
            board(XEON_E5, 1, slots("DIMM_{}{}", "ABCDEFGH", "1", "A1 B1 C1 D1")),
            [(4, 4, [])],
            id="one X99 CPU of two",
        ),
        pytest.param(
            board(XEON_E5, 2, "NO~DIMM DIMM_B1* NO~DIMM DIMM_D1* NO~DIMM DIMM_F1* DIMM_G1* DIMM_H1*"),
            [(2, 4, []), (3, 4, [])],
            id="X99 with unnamed empty slots",
        ),
        pytest.param(
            board(XEON_E5, 2, "DIMM_A1* DIMM_B1* NO~DIMM NO~DIMM NO~DIMM NO~DIMM NO~DIMM NO~DIMM"),
            [(2, 4, []), (0, 4, [])],
            id="X99 with a bare socket",
        ),
        pytest.param(
            board(XEON_E5, 2, "DIMM_A1* DIMM_B1* DIMM_C1 DIMM_D1 " * 2, ("NODE 1", "NODE 2")),
            [(2, 4, [f"NODE {node} DIMM_C1", f"NODE {node} DIMM_D1"]) for node in (1, 2)],
            id="letters that start again",
        ),
        pytest.param(
            board("Intel(R) Xeon(R) CPU X5650", 1, "PROC~1~DIMM~1D* PROC~1~DIMM~2A* PROC~1~DIMM~3E* PROC~1~DIMM~4B*"),
            [(3, 3, [])],
            id="HP's letters are an order to fill",
        ),
        pytest.param(
            board(XEON_E5, 2, slots("PROC~~{}~DIMM~~{}", "12", range(1, 9), "11 13 21")),
            [(2, 4, []), (1, 4, [])],
            id="ProLiant Gen8",
        ),
    ],
)
def test_the_slot_names_of_boards(topology, expected):
    assert [(s.filled_channels, s.channels, s.slots_to_fill) for s in populations(topology)] == expected


@pytest.mark.parametrize(
    ("cpu", "channels"),
    [
        ("Intel(R) Xeon(R) W-1290P CPU @ 3.70GHz", 2),
        ("Intel(R) Xeon(R) W-2295 CPU @ 3.00GHz", 4),
        ("Intel(R) Xeon(R) W-3175X CPU @ 3.10GHz", 6),
        ("Intel(R) Xeon(R) W-3375 CPU @ 2.50GHz", 8),
        ("Intel(R) Xeon(R) w3-2435", 4),
        ("Intel(R) Xeon(R) w9-3595X", 8),
        ("Intel(R) Xeon(R) 6369P", 2),
        ("Intel(R) Xeon(R) 6521P", 8),
        ("Intel(R) Xeon(R) 6710E", 8),
        ("Intel(R) Xeon(R) 6980P", 12),
        ("Intel(R) Xeon(R) 6716P-B", None),
        ("Intel(R) Xeon(R) Gold 6330H CPU @ 2.00GHz", 6),
        ("INTEL(R) XEON(R) PLATINUM 8592+", 8),
        ("Intel(R) Xeon(R) CPU Max 9480", 8),
        ("Intel(R) Xeon(R) CPU E5-2420 v2 @ 2.20GHz", 3),
        ("Intel(R) Core(TM) i7-5930K CPU @ 3.50GHz", 4),
        ("Intel(R) Core(TM) i9-10980XE CPU @ 3.00GHz", 4),
        ("Intel(R) Core(TM) i7-6820HK CPU @ 2.70GHz", None),
        ("AMD Ryzen Threadripper 2990WX 32-Core Processor", 4),
        ("AMD Ryzen Threadripper PRO 7985WX 64-Cores", 8),
        ("AMD EPYC 8534P 64-Core Processor", 6),
    ],
)
def test_the_channels_of_a_cpu(cpu, channels):
    assert memory_channels(cpu) == channels


@pytest.mark.parametrize(
    ("size", "extended_mib", "size_bytes"), [(8192, 0, 2**33), (0x7FFF, 65536, 2**36), (0x8000 | 512, 0, 2**19)]
)
def test_the_three_ways_that_firmware_gives_a_size(tmp_path, size, extended_mib, size_bytes):
    entry = bytearray(34)
    entry[:2] = (17, len(entry))
    entry[0x0C:0x0E] = size.to_bytes(2, "little")
    entry[0x10] = 1  # the locator is the first string
    entry[0x1C:0x20] = extended_mib.to_bytes(4, "little")
    folder = write_two_sockets(tmp_path) / "sys/firmware/dmi/entries/17-0"
    folder.mkdir(parents=True)
    (folder / "raw").write_bytes(entry + b"P1-DIMMA1\0\0")
    assert [(dimm.label, dimm.size_bytes) for dimm in read_topology(tmp_path).dimms] == [("P1-DIMMA1", size_bytes)]


def test_slots_are_listed_by_number():
    topology = board(XEON_E5, 1, slots("{}{}", "A", range(1, 13), "A2 A10"))
    assert [slot.label for slot in topology.slots] == [f"A{number}" for number in range(1, 13)]


def test_letters_that_name_sockets_are_not_taken_for_channels(tmp_path):
    slots = udev_slots(**{f"DIMM_{letter}{number}": 16 for letter in "AB" for number in range(1, 9)})
    assert {(d.socket, d.channel) for d in read_topology(write_two_sockets(tmp_path, slots)).dimms} == {
        (0, None),
        (1, None),
    }


def test_the_error_correction_driver_stands_in_for_udev(tmp_path):
    files = {"proc/cpuinfo": f"model name : {XEON_E5}"}
    for socket, channel in ((0, 0), (0, 1), (1, 0)):
        folder = f"sys/devices/system/edac/mc/mc{socket}/dimm{channel}"
        files |= {f"{folder}/size": 16384, f"{folder}/dimm_label": f"CPU_SrcID#{socket}_Ha#0_Chan#{channel}_DIMM#0"}
    sockets = populations(read_topology(write_two_sockets(tmp_path, files)))
    assert [(s.filled_channels, s.channels, s.peak_bytes_per_second) for s in sockets] == [(2, 4, None), (1, 4, None)]
