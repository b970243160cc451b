"""A profile as data for other programs."""

import csv
import io

import msgspec

from rigtune.engine.base.declarations import declarations_of, text_of
from rigtune.engine.base.files import json_bytes, spreadsheet_text
from rigtune.engine.export.report import measurements_of
from rigtune.engine.tuning.store.profile import Profile

_FIGURES = ("prompt_tps", "decode_tps", "memory_bytes", "disk_bytes_per_token")


def as_json(profile: Profile) -> str:
    return msgspec.json.format(json_bytes(profile)).decode() + "\n"


def trials_csv(profile: Profile) -> str:
    trials = measurements_of(profile).trials
    names = list(dict.fromkeys(name for trial in trials for name in declarations_of(type(trial.settings))))
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(["trial", "model", "backend", "stage", *_FIGURES, *names, "marks", "error"])
    for number, trial in enumerate(trials, 1):
        settings = [text_of(getattr(trial.settings, name, "")) for name in names]
        cells = [profile.model and profile.model.name, trial.backend, trial.stage]
        cells += [*(getattr(trial, figure) for figure in _FIGURES), *settings, "; ".join(trial.marks), trial.error]
        writer.writerow([number, *(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells)])
    return file.getvalue()
