"""A report as one HTML file, with its plots inside it."""

import jinja2

from rigtune.engine.export.report import measurements_of, report_of
from rigtune.engine.files import RESOURCES
from rigtune.engine.tuning.profile import Profile


def page(profile: Profile) -> str:
    outcome = measurements_of(profile)
    plots = []
    for phase, threads in (("decode", "threads"), ("prompt", "batch_threads")):
        runs = f"{phase}_runs"
        by_trial = [(number, getattr(trial, runs), trial.stage) for number, trial in enumerate(outcome.trials, 1)]
        swept = [
            (getattr(t.settings, threads) or t.settings.threads, getattr(t, runs), "") for t in outcome.thread_sweep()
        ]
        for across, points in (("trial", by_trial), ("threads", swept)):
            if dots := [(x, speed, stage) for x, speeds, stage in points if x for speed in speeds]:
                ends = {"right": max(x for x, _, _ in dots), "top": max(speed for _, speed, _ in dots)}
                plots.append({"title": f"{phase.capitalize()} tokens/s by {across}", "dots": dots} | ends)
    template = jinja2.Template((RESOURCES / "report.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(report=report_of(profile), plots=plots) + "\n"
