"""A report as one HTML file, with its plots inside it."""

import jinja2

from rigtune.engine.base.files import RESOURCES
from rigtune.engine.export.report import measurements_of, report_of
from rigtune.engine.tuning.store.profile import Profile


def page(profile: Profile) -> str:
    outcome = measurements_of(profile)
    plots = []
    for phase, threads in (("decode", "threads"), ("prompt", "batch_threads")):
        by_trial: list[tuple[int, float, str]] = []
        for number, trial in enumerate(outcome.trials, 1):
            by_trial += [(number, speed, trial.stage) for speed in getattr(trial, f"{phase}_runs")]
        by_threads = []
        for trial in outcome.thread_sweep():
            if count := getattr(trial.settings, threads) or trial.settings.threads:
                by_threads += [(count, speed, "") for speed in getattr(trial, f"{phase}_runs")]
        by_depth = [(point.depth, getattr(point, f"{phase}_tps"), point.side) for point in outcome.depth_curve]
        for across, dots in (("trial", by_trial), ("threads", by_threads), ("depth", by_depth)):
            if dots:
                title = f"{phase.capitalize()} tokens/s by {across}"
                right = max(1, *(x for x, _, _ in dots))
                top = max(speed for _, speed, _ in dots)
                plots.append({"title": title, "dots": dots, "right": right, "top": top})
    template = jinja2.Template((RESOURCES / "report.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(report=report_of(profile), plots=plots) + "\n"
