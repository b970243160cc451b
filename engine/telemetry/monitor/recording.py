"""A stretch of the monitor in one file, which can be played on any machine.

It is JSON lines in gzip: a header, then the `limits` and `sample` events that `monitor --json` prints. Each line is
flushed through the compressor, so a file that was cut off anywhere holds every sample before the cut.
"""

import codecs
import gzip
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Event
from rigtune.engine.base.files import RESOURCES, plain_data
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.doctor.verdicts import Examination
from rigtune.engine.telemetry.monitor.series import Figure, clock
from rigtune.engine.telemetry.readings import Drop, Limits, MachineSample, without_paths

FORMAT = 1
EXAMPLE = RESOURCES / "example-rig.jsonl.gz"
MAX_TEXT_BYTES = 128 * 2**20  # before compression: over 2 hours of 128 cores
_MAX_LINE_BYTES = 2**20
_LONGEST_SECONDS = 366 * 24 * 3600
_MOST_SOCKETS = 64
_MOST_NODES = 1024
_GZIP_MAGIC = b"\x1f\x8b"
_DIGITS = 4  # significant ones, which is more than any sensor has. The rest would not compress
_EXACT_KEYS = ("time", "began_at")
_ADVICE = "Give a file from rigtune monitor --record."


class Header(Examination, tag="recording", frozen=True, kw_only=True):
    format: int = FORMAT
    synthetic: bool = False


class Moment(NamedTuple):
    sample: MachineSample
    limits: Limits


class _Version(msgspec.Struct):
    event: str = ""
    format: int = FORMAT


_DECODER = msgspec.json.Decoder(Limits | MachineSample)


class RecordingWriter:
    """Leaves out whatever could name a host, a user or a card."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._stream = gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0)
        self._text_bytes = 0
        self._limits = Limits()
        self.is_full = False
        gpus = [replace(gpu, uuid=None) for gpu in header.topology.gpus]
        unchecked = [replace(check, reason=without_paths(check.reason)) for check in header.diagnosis.unchecked]
        topology = replace(header.topology, gpus=gpus)
        self._write(replace(header, topology=topology, diagnosis=replace(header.diagnosis, unchecked=unchecked)))

    def __enter__(self) -> "RecordingWriter":
        return self

    def __exit__(self, *error: object) -> None:
        self._stream.close()

    def add(self, moment: Moment) -> None:
        """Does nothing once the recording is full."""
        if moment.limits != self._limits:
            self._limits = moment.limits
            self._write(moment.limits)
        self._write(moment.sample.anonymous())

    def _write(self, event: Event) -> None:
        line = msgspec.json.encode(_rounded(plain_data(event))) + b"\n"
        self._text_bytes += len(line)
        self.is_full = self._text_bytes > MAX_TEXT_BYTES
        if not self.is_full:
            self._stream.write(line)
            self._stream.flush()


def _rounded(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.{_DIGITS}g}")
    if isinstance(value, dict):
        return {key: item if key in _EXACT_KEYS else _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return value


@dataclass
class Recording:
    """Keeps its samples as text, which takes a fraction of the memory that their objects would."""

    header: Header
    is_cut_off: bool = False
    times: list[float] = field(default_factory=list)
    drops: list[tuple[float, Drop]] = field(default_factory=list)  # each with the time at which it was recognised
    _lines: list[tuple[bytes, Limits]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: int) -> Moment:
        line, limits = self._lines[index]
        return Moment(msgspec.json.decode(line, type=MachineSample), limits)

    def __iter__(self) -> Iterator[Moment]:
        return (self[index] for index in range(len(self)))

    @property
    def label(self) -> Literal["synthetic", "replayed"]:
        return "synthetic" if self.header.synthetic else "replayed"

    @property
    def seconds(self) -> float:
        return self.times[-1] - self.times[0]

    def index_at(self, seconds: float) -> int:
        """The last sample that was taken this long after the first, or sooner."""
        return max(0, bisect_right(self.times, self.times[0] + seconds) - 1)

    def labelled(self, figures: list[Figure]) -> list[Figure]:
        """So that no table or CSV file passes them off as this machine's."""
        if self.header.synthetic:
            return [figure._replace(source=self.label) for figure in figures]
        return [figure._replace(source=f"{self.label}, {figure.source}") for figure in figures]

    def describe(self) -> str:
        kind = "A synthetic recording of a made-up machine" if self.header.synthetic else "A replay"
        cut = " It was cut off, and is played as far as it goes." if self.is_cut_off else ""
        return f"{kind}, {clock(self.seconds)} long: {self.header.topology.describe()}{cut}"

    def _add(self, line: bytes, sample: MachineSample, limits: Limits) -> None:
        if self.times and sample.time <= self.times[-1]:  # the machine's clock was set back
            return
        self.times.append(sample.time)
        self.drops += [(sample.time, drop) for drop in sample.drops]
        self._lines.append((line, limits))


def read_recording(path: Path) -> Recording:
    """It may have been unpacked, as some mail programs and browsers do."""
    try:
        with path.open("rb") as file:
            is_packed = file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
            recording = _read(path, gzip.GzipFile(fileobj=file) if is_packed else file)
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}. Ask for another copy.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {_ADVICE}") from error
    if recording and recording.seconds > _LONGEST_SECONDS:
        raise InputError(f"The times in {path} are over a year apart. Check the clock of its machine.")
    if not recording:
        raise InputError(f"{path} holds no samples. Record for longer.")
    return recording


def _read(path: Path, file: BinaryIO | gzip.GzipFile) -> Recording | None:
    recording = None
    limits = Limits()
    try:
        for number, line in _numbered_lines(path, file):
            if recording is None:
                recording = Recording(_header(path, line))
                continue
            try:
                event = _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                if not line.endswith(b"\n"):
                    raise EOFError from error
                raise InputError(f"Line {number} of {path} is damaged: {error}. Ask for another copy.") from error
            if isinstance(event, Limits):
                limits = event
            else:
                recording._add(line, event, limits)
    except EOFError:
        if recording is not None:
            recording.is_cut_off = True
    return recording


def _numbered_lines(path: Path, file: BinaryIO | gzip.GzipFile) -> Iterator[tuple[int, bytes]]:
    text_bytes = 0
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
        text_bytes += len(line)
        if len(line) == _MAX_LINE_BYTES or text_bytes > MAX_TEXT_BYTES:
            raise InputError(f"{path} is too large to be a recording, or has too long a line. {_ADVICE}")
        if line := line.removeprefix(codecs.BOM_UTF8).lstrip():
            yield number, line


def _header(path: Path, line: bytes) -> Header:
    try:
        version = msgspec.json.decode(line, type=_Version)
        if version.event != "recording":
            raise ValueError("it does not begin with a header")
        if version.format != FORMAT:
            raise InputError(f"{path} has format {version.format}, and this Rigtune reads {FORMAT}. Upgrade Rigtune.")
        header = msgspec.json.decode(line, type=Header)
        if not _is_possible(header.topology):
            raise ValueError("its cores, nodes and caches are not those of any machine")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a recording: {error}. {_ADVICE}") from error
    return header


def _is_possible(topology: Topology) -> bool:
    caches = {None, *range(len(topology.l3_domains))}
    has_whole_cores = all(core.cpus and core.l3 in caches for core in topology.cores)
    return has_whole_cores and 0 < len(topology.packages) <= _MOST_SOCKETS and 0 < len(topology.nodes) <= _MOST_NODES
