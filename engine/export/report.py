"""What a report for other people says, as plain text, whichever markup then holds it."""

import shlex
from dataclasses import dataclass

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.units import format_bytes
from rigtune.engine.export.launch import launch_of
from rigtune.engine.export.privacy import private_prose, private_word
from rigtune.engine.tuning.results import Outcome, Trial
from rigtune.engine.tuning.store.profile import Profile

Rows = list[list[str]]  # the headings first


@dataclass(frozen=True)
class Report:
    title: str
    verdict: str
    paragraphs: list[str]
    contenders: Rows
    findings: list[tuple[str, Rows]]  # with their titles
    command: str
    trials: Rows


def measurements_of(profile: Profile) -> Outcome:
    if not profile.measurements:
        raise InputError("The profile holds no measurements to report. Give one that rigtune tune wrote.")
    return profile.measurements


def report_of(profile: Profile) -> Report:
    outcome = measurements_of(profile)
    model = profile.model.name if profile.model else "A model"
    if profile.model and profile.model.synthetic:
        model += " (synthetic)"
    work = outcome.workload
    build = f" (build {profile.llama.build})" if profile.llama else ""
    method = (
        f"Measured by Rigtune on {profile.backend}{build}: prompts of {work.prompt_tokens} tokens and "
        f"{work.decode_tokens} decoded, at depth {work.depth}."
    )
    if traffic := work.traffic:
        name = "a file of requests" if traffic.name == "file" else traffic.name
        shape = f"reads {traffic.read_tokens} tokens and writes {traffic.written_tokens}"
        method += f" The workload is {name}, in which a request {shape}."
    paragraphs = [method, *outcome.remarks()]
    if profile.machine:
        paragraphs.insert(0, profile.machine.description)

    command = ""
    known_words = []
    if profile.model and profile.model.path:
        start = launch_of(profile).start
        known_words = [*start.words, *start.environment.values(), f"{start.directory or ''}/file"]
        environment = profile.llama.environment if profile.llama else {}
        assignments = [f"{name}={shlex.quote(private_word(value))}" for name, value in environment.items()]
        command = " ".join([*assignments, shlex.join(map(private_word, start.words))])

    def rows(first_heading: str, trials: list[tuple[str, Trial]]) -> Rows:
        table = [[first_heading, "Prompt tokens/s", "Decode tokens/s", "Memory", "Settings"]]
        for name, trial in trials:
            settings = private_prose(trial.describe(outcome.baseline.settings), known_words)
            table.append([name, *_figures(trial), settings])
        return table

    def private_rows(table: Rows) -> Rows:
        return [[private_prose(cell, known_words) for cell in row] for row in table]

    numbered = [(f"{number} {trial.stage}", trial) for number, trial in enumerate(outcome.trials, 1)]
    return Report(
        title=f"{model}, tuned",
        verdict=outcome.headline(),
        paragraphs=[private_prose(paragraph, known_words) for paragraph in paragraphs],
        contenders=rows("Side", outcome.contenders()),
        findings=[(title, private_rows(table)) for title, table in outcome.tables()],
        command=command,
        trials=rows("Trial", numbered),
    )


def _figures(trial: Trial) -> list[str]:
    speeds = [f"{speed:.1f}" if speed else "unavailable" for speed in (trial.prompt_tps, trial.decode_tps)]
    return [*speeds, format_bytes(trial.memory_bytes) if trial.memory_bytes else "unavailable"]
