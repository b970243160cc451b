"""Speed against the number of threads."""

from rigtune.engine.tuning.results import Trial
from rigtune.widgets import colours
from rigtune.widgets.charts.chart import Chart, draw_runs, whole_number_ticks


class ThreadCurve(Chart):
    def __init__(self) -> None:
        super().__init__(height_pixels=340)
        self._decode, self._prompt = self.add_plot(0, 0, "Decode tokens/s"), self.add_plot(1, 0, "Prompt tokens/s")
        self._prompt.setLabel("bottom", "Threads")

    def show_trials(self, trials: list[Trial]) -> None:
        for plot, colour, points in (
            (self._decode, colours.DECODE, [(t.settings.threads, t.decode_runs) for t in trials]),
            (
                self._prompt,
                colours.PROMPT,
                [(t.settings.batch_threads or t.settings.threads, t.prompt_runs) for t in trials],
            ),
        ):
            runs_at: dict[int, list[float]] = {}
            for threads, runs in points:
                if threads and runs:
                    runs_at.setdefault(threads, []).extend(runs)
            plot.clear()
            plot.getAxis("left").setWidth(50)
            draw_runs(plot, dict(sorted(runs_at.items())), colour, pen=colour)
            whole_number_ticks(plot, sorted(runs_at))
            plot.setYRange(0, 1.1 * max(map(max, runs_at.values()), default=1), padding=0)
