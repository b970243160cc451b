"""Text from the kernel and from sensor programs, damaged at random. Headers, commands and traces have their own."""

import re
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.machine.memory.dimms import dmidecode_records, slots_of, udev_records, udev_text
from rigtune.engine.telemetry.sources.process_pages import parse_pages
from rigtune.engine.telemetry.sources.temperatures.bmc import parse_dimms

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
JUNK = st.sampled_from(["", ".", "1.2.3", "²", "-1", "0", "9" * 30, "na", "|", "\n", " ", "=", "\0", "CPU9", "é"])
SENSORS = "P1-DIMMA1 Temp | 41.000 | degrees C | ok | 5.000 | 5.000 | 10.000 | 80.000 | 85.000 | 90.000\n"
SLOT = "Memory Device\n\tSize: 32 GB\n\tLocator: {}\n\tBank Locator: NODE 1\n\tType: DDR4\n\tSpeed: 2400 MT/s\n"
MAPPING = "7f00 bind:1 file=/m.gguf mapped=9 N0=4 N1=5 kernelpagesize_kB=4\n"


@st.composite
def damaged(draw, text):
    pieces = re.findall(r"[\w.]+|\W", text)
    for place, junk in draw(st.dictionaries(st.integers(0, len(pieces) - 1), JUNK, min_size=1, max_size=6)).items():
        pieces[place] = junk
    return "".join(pieces)


@seeded
@given(st.text("0123456789,- \n²٣x:/", max_size=24))
def test_a_list_is_read_back_the_same_or_refused(text):
    with suppress(ValueError):
        assert parse_ids(format_ids(ids := parse_ids(text))) == ids


@seeded
@given(damaged(SENSORS))
def test_a_damaged_sensor_spoils_no_other(junk):
    dimms = parse_dimms(f"{junk}\n{SENSORS.replace('A1', 'B1')}")
    assert (dimms[-1]["celsius"], dimms[-1]["limit_celsius"]) == (41, 80)
    assert all(0 < dimm["celsius"] < 1000 for dimm in dimms)


@seeded
@given(damaged(SLOT.format("P1-DIMMA1")))
def test_a_damaged_slot_spoils_no_other(junk):
    records = dmidecode_records(f"{junk}\n{SLOT.format('P2-DIMMA1')}")
    for read in (records, udev_records(udev_text(records))):
        assert (slots_of(read, 2)[-1].size_bytes, slots_of(read, 2)[-1].rated_mts) == (32 * 2**30, 2400)


@seeded
@given(damaged(MAPPING))
def test_a_damaged_mapping_spoils_no_other(junk):
    assert parse_pages(f"{junk}\n{MAPPING.replace('N0', 'N7')}")["model_bytes"][7] == 4 * 4096
