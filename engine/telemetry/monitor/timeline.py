"""The last day of figures, in arrays that are allocated once."""

from collections.abc import Iterator

import numpy as np

from rigtune.engine.telemetry.monitor.series import Figure, Series

CAPACITY = 24 * 3600
_GAP_SECONDS = 3.0


class Timeline:
    def __init__(self, capacity: int = CAPACITY) -> None:
        self._times = np.full(capacity, np.nan)
        self._values: dict[Series, np.ndarray] = {}  # NaN where there was no reading
        self._source_ids: dict[Series, np.ndarray] = {}
        self._sources: list[str] = []
        self._count = 0

    @property
    def series(self) -> list[Series]:
        return list(self._values)

    def latest_above_zero(self, series: Series, end: float, seconds: float) -> tuple[float, Figure] | None:
        """Its age in seconds, and the figure. Prompts come and go, and their last speed is worth keeping in view."""
        if series not in self._values:
            return None
        rows = self._rows(end - seconds, end)
        rows = rows[self._values[series][rows] > 0]
        if not len(rows):
            return None
        source = self._sources[self._source_ids[series][rows[-1]]]
        return end - self._times[rows[-1]], Figure(series, float(self._values[series][rows[-1]]), source)

    def add(self, time: float, figures: list[Figure]) -> None:
        if self._count and time - self._times[(self._count - 1) % len(self._times)] > _GAP_SECONDS:
            self._append(time - _GAP_SECONDS / 2, [])  # so that no line is drawn across the time that was missed
        self._append(time, figures)

    def curve(self, series: Series, end: float, seconds: float, most_points: int) -> tuple[np.ndarray, np.ndarray]:
        """Seconds before `end`, and values. A long range is thinned to each part's extremes, which keeps spikes."""
        spans = self._spans(end - seconds, end)
        times = np.concatenate([self._times[span] for span in spans])
        values = np.concatenate([self._values[series][span] for span in spans])
        if len(times) <= most_points:
            return times - end, values
        starts = np.arange(most_points // 2) * len(times) // (most_points // 2)
        extremes = np.column_stack([pick.reduceat(values, starts) for pick in (np.fmin, np.fmax)])
        return np.repeat(times[starts] - end, 2), extremes.ravel()

    def figures_at(self, time: float, wanted: list[Series]) -> list[Figure]:
        rows = self._rows(time - _GAP_SECONDS / 2, time + _GAP_SECONDS / 2)
        nearest = rows[np.argsort(np.abs(self._times[rows] - time))[:1]]
        return [figure for row in nearest for figure in self._figures(row, wanted)]

    def __iter__(self) -> Iterator[tuple[float, list[Figure]]]:
        return ((float(self._times[row]), self._figures(row, self.series)) for row in self._rows(-np.inf, np.inf))

    def _append(self, time: float, figures: list[Figure]) -> None:
        row = self._count % len(self._times)
        self._count += 1
        self._times[row] = time
        for values in self._values.values():
            values[row] = np.nan
        for series, value, source in figures:
            if series not in self._values:
                self._values[series] = np.full(len(self._times), np.nan, np.float32)
                self._source_ids[series] = np.full(len(self._times), 0, np.uint8)
            if source not in self._sources:
                self._sources.append(source)
            self._values[series][row] = value
            self._source_ids[series][row] = self._sources.index(source)

    def _rows(self, start: float, end: float) -> np.ndarray:
        return np.concatenate([np.arange(span.start, span.stop) for span in self._spans(start, end)])

    def _spans(self, start: float, end: float) -> list[slice]:
        """Oldest first. There are two, since the arrays wrap around."""
        capacity = len(self._times)
        head = self._count % capacity
        filled = min(self._count, capacity)
        spans = []
        for first, last in ((head, filled), (0, head)):
            times = self._times[first:last]
            spans.append(slice(first + times.searchsorted(start), first + times.searchsorted(end, "right")))
        return spans

    def _figures(self, row: int, wanted: list[Series]) -> list[Figure]:
        return [
            Figure(series, float(self._values[series][row]), self._sources[self._source_ids[series][row]])
            for series in wanted
            if not np.isnan(self._values[series][row])
        ]
