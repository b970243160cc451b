import gzip
import io

import pytest
from msgspec.structs import replace

from rigtune.engine.base.errors import InputError
from rigtune.engine.machine.gpus import Gpu
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis, Unchecked
from rigtune.engine.telemetry.monitor import recording as recordings
from rigtune.engine.telemetry.monitor.recording import EXAMPLE, Moment, RecordingWriter, read_recording
from rigtune.engine.telemetry.monitor.series import figures_of
from rigtune.engine.telemetry.readings import GpuReading, Limits, MachineSample, ProcessReading, Unavailable
from support import example_rig
from support.models import DATA

SAMPLE = DATA / "recordings" / "format-1.jsonl"
TEXT = SAMPLE.read_bytes()
HEADER = read_recording(SAMPLE).header


def recorded(moments, header=HEADER):
    file = io.BytesIO()
    with RecordingWriter(file, header) as writer:
        for moment in moments:
            writer.add(moment)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "recording").write_bytes(content)
        return read_recording(tmp_path / "recording")

    return read


@pytest.mark.parametrize(
    "content",
    [TEXT, gzip.compress(TEXT), b"\xef\xbb\xbf" + TEXT, TEXT.replace(b"\n", b"\r\n\r\n"), TEXT.rstrip()],
    ids=["plain", "packed", "marked", "windows", "unended"],
)
def test_format_1_opens_however_it_was_saved(read, content):
    recording = read(content)
    assert [moment.sample.dimms[0].celsius for moment in recording] == [70, 71, 72]
    assert recording[2].limits.throttle_celsius == 78 and not recording.is_cut_off
    assert (recording.header.topology.dimms[0].label, recording.header.diagnosis.findings[0].id) == (
        "P1_DIMMA1",
        "swap",
    )
    assert recording.labelled(figures_of(recording[0].sample))[0].source == "replayed, measured: llama-server /slots"


def test_a_recording_that_was_cut_off_keeps_every_sample_written_before(read):
    file = io.BytesIO()
    sizes = []
    with RecordingWriter(file, HEADER) as writer:
        for moment in read_recording(SAMPLE):
            writer.add(moment)
            sizes.append(file.tell())
    for cut in range(sizes[0], file.tell()):
        recording = read(file.getvalue()[:cut])
        assert recording.is_cut_off and len(recording) >= sum(size <= cut for size in sizes)
    assert len(read(TEXT[:-20])) == 2


def test_a_full_recording_stops_growing_and_still_opens(read, monkeypatch):
    monkeypatch.setattr(recordings, "MAX_TEXT_BYTES", 4000)
    content = recorded(Moment(MachineSample(second), Limits()) for second in range(100))
    assert 3500 < len(gzip.decompress(content)) <= 4000 and read(content).times[:2] == [0, 1]
    with pytest.raises(InputError, match="too large"):
        read(TEXT + b"\n" * 4000)


def test_no_name_of_a_user_a_program_or_a_card_is_recorded():
    gpu = Gpu("0000:03:00.0", "Made-up GPU", 0, None, uuid="GPU-secret")
    diagnosis = Diagnosis([], [], [Unchecked("hot-dimms", "Cannot run /home/secret/bin/ipmitool.")])
    sample = MachineSample(
        0,
        gpus=[GpuReading(0, gpu.bus_id, gpu.name, uuid=gpu.uuid)],
        process=ProcessReading(1, "secret", 1, 0),
        unavailable={"tokens": Unavailable("Failed: '/home/secret/x'.")},
    )
    header = replace(HEADER, topology=replace(HEADER.topology, gpus=[gpu]), diagnosis=diagnosis)
    assert b"secret" not in gzip.decompress(recorded([Moment(sample, Limits())], header))


def test_samples_from_a_clock_that_was_set_back_are_left_out(read):
    recording = read(recorded(Moment(MachineSample(time), Limits()) for time in (10, 11, 5, 11, 30)))
    assert recording.times == [10, 11, 30] and [recording.index_at(seconds) for seconds in (0, 19, 99)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "holds no samples"),
        (TEXT.splitlines()[0], "holds no samples"),
        (b"<html>", "is not a recording"),
        (b"\xff\xfe\x00", "is not a recording"),
        (b'{"format": 1, "files": {}}', "does not begin with a header"),
        (TEXT.replace(b'"format":1', b'"format":2'), "has format 2, and this Rigtune reads 1"),
        (TEXT.replace(b'"load":1.0', b'"load":7', 1), "Line 3 of .* is damaged"),
        (gzip.compress(TEXT)[:-8] + bytes(8), "is damaged"),
        (gzip.compress(bytes(2**22)), "too long a line"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(read, content, words):
    with pytest.raises(InputError, match=words):
        read(content)


def test_the_example_is_what_its_generator_writes_and_blames_the_hot_dimm_alone(tmp_path):
    example_rig.write_example(tmp_path / "example")
    written = read_recording(tmp_path / "example")
    example = read_recording(EXAMPLE)
    assert (written.header, list(written)) == (example.header, list(example)), "run make example-rig"
    assert example.header.synthetic and EXAMPLE.stat().st_size < 128 * 2**10
    causes = {drop.place: (drop.cause, drop.dimm) for _, drop in example.drops}
    assert causes == {"socket 0": ("dimm-heat", "DIMM_C2"), "socket 1": ("hotter-socket", "DIMM_G2")}
