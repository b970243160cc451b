"""What the Rig page shows: the machine as it is watched, a recording, or a capture."""

import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rigtune.engine.base.errors import InputError
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.doctor.verdicts import Examination
from rigtune.engine.telemetry.monitor.interpretation import limits_of
from rigtune.engine.telemetry.monitor.recording import Moment, read_recording
from rigtune.engine.telemetry.monitor.series import Figure, Tallies, core_figures, figures_of
from rigtune.engine.telemetry.monitor.timeline import Timeline
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.readings import Drop, Limits, MachineSample

_WHOLE_SAMPLES = 3600  # kept, to be saved as a recording
_MOST_MARKS = 200
_MOST_CHARTED_CORES = 24
_MOST_SERIES = 1000
_MOST_SOURCES = 200
_LARGEST_FIGURE = 1e12
_MOST_POINTS = 2**25  # of a recording's timeline


def _kept_figures(sample: MachineSample) -> list[Figure]:
    """With each core's load, if the cores are few enough for the map to chart them."""
    cores = core_figures(sample) if len(sample.cores) <= _MOST_CHARTED_CORES else []
    return figures_of(sample) + [figure for figure in cores if figure.series.unit == "%"]


class Watch:
    """The monitor's samples so far. A day of their figures is kept, and an hour of the samples themselves."""

    def __init__(self) -> None:
        self.topology: Topology | None = None
        self.examination: Examination | None = None
        self.limits: Limits | None = None
        self.timeline = Timeline()
        self.tallies = Tallies()
        self.changed_at = deque[float](maxlen=_MOST_MARKS)
        self.is_paused = False  # samples are still kept
        self._shown = MachineSample(0)
        self._drops = deque[Drop](maxlen=_MOST_MARKS)
        self._packed = deque[tuple[bytes, Limits]](maxlen=_WHOLE_SAMPLES)

    @property
    def has_samples(self) -> bool:
        return bool(self._packed)

    @property
    def activity(self) -> str:
        tokens = self._shown.tokens
        if tokens and tokens.decode_tps:
            return "Decoding"
        return "Reading a prompt" if tokens and tokens.prompt_tps else ""

    def take(self, event: object) -> None:
        match event:
            case Examination():
                self.examination = event
                self.topology = event.topology
            case Limits():
                self.limits = event
            case MachineSample():
                self._add(event)

    def scene(self) -> Scene | None:
        if not self.topology:
            return None
        diagnosis = self.examination.diagnosis if self.examination else None
        bandwidth = self.examination.bandwidth if self.examination else None
        limits = self.limits or limits_of(self.topology, bandwidth, None)
        drops = list(self._drops)
        return Scene(
            self.topology, self._shown, limits, self.timeline, "live", diagnosis, bandwidth, drops, self.changed_at
        )

    def figures(self) -> list[Figure]:
        return _kept_figures(self._shown)

    def last_hour(self) -> Iterator[Moment]:
        """As it is now. Another thread may go through it."""
        packed = list(self._packed)
        decoder = msgspec.json.Decoder(MachineSample)
        return (Moment(decoder.decode(zlib.decompress(sample)), limits) for sample, limits in packed)

    def _add(self, sample: MachineSample) -> None:
        figures = _kept_figures(sample)
        self.timeline.add(sample.time, figures)
        self.tallies.add(figures)
        self._drops.extend(drop for drop in sample.drops if drop.is_explained)
        self._packed.append((zlib.compress(msgspec.json.encode(sample), 1), self.limits or Limits()))
        if not self.is_paused:
            self._shown = sample


class Replay:
    """A recording, and the place in it that is shown. Making one reads the whole file."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self.recording = read_recording(path)
        self.seconds = 0.0
        self.tallies = Tallies()
        self.timeline = Timeline(2 * len(self.recording))  # with room for a gap before each sample
        sources: set[str] = set()
        for sample, _ in self.recording:
            figures = self.recording.labelled(_kept_figures(sample))
            self.tallies.add(figures)
            sources.update(figure.source for figure in figures)
            point_count = len(self.tallies) * len(self.recording)
            if len(self.tallies) > _MOST_SERIES or len(sources) > _MOST_SOURCES or point_count > _MOST_POINTS:
                raise InputError(f"{path} has more kinds of reading than any machine. Ask for another copy.")
            if any(abs(figure.value) > _LARGEST_FIGURE for figure in figures):
                raise InputError(f"{path} has a reading that no machine gives. Ask for another copy.")
            self.timeline.add(sample.time, figures)

    def scene(self) -> Scene:
        header = self.recording.header
        sample, limits = self._moment()
        drops = [drop for seen_at, drop in self.recording.drops if seen_at <= sample.time and drop.is_explained]
        origin = self.recording.label
        return Scene(header.topology, sample, limits, self.timeline, origin, header.diagnosis, header.bandwidth, drops)

    def figures(self) -> list[Figure]:
        return self.recording.labelled(_kept_figures(self._moment().sample))

    def _moment(self) -> Moment:
        return self.recording[self.recording.index_at(self.seconds)]


class Capture:
    """Another machine's files, or a snapshot of it: one moment, with no past."""

    def __init__(self, examination: Examination, sample: MachineSample, throttle: Drop | None) -> None:
        self._examination = examination
        self._sample = sample
        self._limits = limits_of(examination.topology, examination.bandwidth, throttle)
        self.timeline = Timeline(1)
        self.timeline.add(sample.time, self.figures())
        self.tallies = Tallies()
        self.tallies.add(self.figures())

    def scene(self) -> Scene:
        found = self._examination
        return Scene(
            found.topology, self._sample, self._limits, self.timeline, "capture", found.diagnosis, found.bandwidth
        )

    def figures(self) -> list[Figure]:
        return [figure._replace(source=f"replayed, {figure.source}") for figure in figures_of(self._sample)]


Source = Watch | Replay | Capture
