"""Adds to a result what its llama-servers showed beside their speeds."""

from collections.abc import Mapping

from rigtune.engine.base.declarations import differences
from rigtune.engine.tuning import answers
from rigtune.engine.tuning.llama.findings import Layout
from rigtune.engine.tuning.llama.placement.summary import layout_of
from rigtune.engine.tuning.llama.running.backend import LlamaBackend
from rigtune.engine.tuning.llama.settings import ANSWER_SETTINGS, LlamaSettings
from rigtune.engine.tuning.results import Outcome, Trial, describe_values


def explain_servers(outcome: Outcome, backends: Mapping[str | None, LlamaBackend]) -> None:
    """Every server has ended by now."""
    outcome.baseline_layout = _layout(outcome.baseline, backends)
    outcome.best_layout = _layout(outcome.best, backends)
    for name, trial in outcome.contenders():
        if trial.draft_acceptance is not None:
            outcome.notes.append(f"{name}: {trial.draft_acceptance:.0%} of drafted tokens were kept.")
    baseline = outcome.baseline.settings
    other = (outcome.challenger or outcome.best).settings
    if not (isinstance(baseline, LlamaSettings) and isinstance(other, LlamaSettings)):
        return
    if changed := [name for name in differences(baseline, other) if name in ANSWER_SETTINGS]:
        before = backends[baseline.build].predictions_under(baseline)
        after = backends[other.build].predictions_under(other)
        outcome.answer_change = answers.compare(describe_values(other, changed), before, after)


def _layout(trial: Trial, backends: Mapping[str | None, LlamaBackend]) -> Layout | None:
    if not isinstance(trial.settings, LlamaSettings):
        return None
    memory = backends[trial.settings.build].memory
    if not memory.resolver.build.devices:
        return None
    if memory.leaves_it_to_the_server(trial.settings):
        memory.ask(trial.settings)
    return layout_of(memory, trial.settings)
