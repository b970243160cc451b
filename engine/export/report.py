"""What a report for other people says, as plain text, whichever markup then holds it."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.errors import InputError
from rigtune.engine.export.launch import launch_of
from rigtune.engine.tuning.profile import Profile
from rigtune.engine.tuning.results import Outcome, Trial
from rigtune.engine.units import format_bytes

Rows = list[list[str]]  # the headings first


@dataclass(frozen=True)
class Report:
    title: str
    verdict: str
    paragraphs: list[str]
    contenders: Rows
    command: str
    trials: Rows


def measurements_of(profile: Profile) -> Outcome:
    if not profile.measurements:
        raise InputError("The profile holds no measurements to report. Give one that rigtune tune wrote.")
    return profile.measurements


def report_of(profile: Profile) -> Report:
    outcome = measurements_of(profile)
    model = profile.model.name + " (synthetic)" * profile.model.synthetic if profile.model else "A model"
    work, build = outcome.workload, f" (build {profile.llama.build})" if profile.llama else ""
    method = (
        f"Measured by Rigtune on {profile.backend}{build}: prompts of {work.prompt_tokens} tokens and "
        f"{work.decode_tokens} decoded, at depth {work.depth}."
    )
    paragraphs = [*([profile.machine.description] if profile.machine else []), method, *outcome.remarks()]

    def rows(first: str, trials: list[tuple[str, Trial]]) -> Rows:
        headings = [first, "Prompt tokens/s", "Decode tokens/s", "Memory", "Settings"]
        return [headings, *([n, *_figures(t), _private(t.describe(outcome.baseline.settings))] for n, t in trials)]

    command = ""
    if profile.model and profile.model.path:
        launch = launch_of(profile)
        words = [*(f"{name}={value}" for name, value in launch.environment.items()), *launch.words]
        command = shlex.join(Path(word).name if word.startswith("/") else _private(word) for word in words)
    numbered = [(f"{number} {trial.stage}", trial) for number, trial in enumerate(outcome.trials, 1)]
    return Report(
        f"{model}, tuned",
        outcome.headline(),
        list(map(_private, paragraphs)),
        rows("Side", outcome.contenders()),
        command,
        rows("Trial", numbered),
    )


def _figures(trial: Trial) -> list[str]:
    speeds = [f"{speed:.1f}" if speed else "unavailable" for speed in (trial.prompt_tps, trial.decode_tps)]
    return [*speeds, format_bytes(trial.memory_bytes) if trial.memory_bytes else "unavailable"]


def _private(text: str) -> str:
    """Folders often hold a user's name, so only the last part of a path is kept."""
    return re.sub(r"(?<![\w/:.])/(?!dev/)(?:[^/\s]+/)+", "", text)
