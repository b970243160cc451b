import re
import subprocess

import pytest

from rigtune.engine.machine.channels import populations
from rigtune.engine.machine.dimms import dmidecode_records, udev_records
from rigtune.engine.machine.topology import read_topology
from support.machines import (
    SENSORS,
    extract_capture,
    made_up_machine,
    needs_captures,
    needs_sensors,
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
def test_raw_firmware_entries_agree_with_hwloc(tmp_path):
    root = extract_capture("xeon-2s-dimms", tmp_path)
    variables = {"HWLOC_FSROOT": str(root), "HWLOC_COMPONENTS": "linux,stop", "PATH": "/usr/bin"}
    listing = subprocess.check_output(["lstopo-no-graphics", "-v"], env=variables, text=True)
    topology = read_topology(root)
    assert [dimm.label for dimm in topology.dimms] == re.findall(r'DeviceLocation="(\w+)', listing) != []
    assert [socket.filled_channels for socket in populations(topology)] == [4, 4]
    assert sum(dimm.size_bytes for dimm in topology.dimms) == pytest.approx(
        sum(node.memory_bytes for node in topology.nodes), rel=0.01
    )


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
