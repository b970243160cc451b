"""Works out the model and settings that a command was asked to use."""

from dataclasses import dataclass, replace
from pathlib import Path

from rigtune.app.cli.options import given
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.placement import Observation
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.sources import expanded, find_model
from rigtune.engine.tuning.results import BackendName
from rigtune.engine.tuning.store.profile import Profile, read_profile, saved_profile_path


@dataclass(frozen=True)
class Choice:
    model: ModelFile
    settings: Settings
    profile_path: Path | None
    profile: Profile
    comparison: Observation | None  # of placements, if the profile holds one for this model and machine


def choose(
    name: str | None,
    profile_path: Path | None,
    flags: dict[str, str | None],
    report: Report,
    use_saved: bool = False,
    any_backend: bool = False,
    measures: bool = False,
    saved_backend: BackendName = "embedded",
) -> Choice:
    """A command that `measures` fits a default context to its tests, so an old profile's is not filled in."""
    Settings(**given(flags))  # a mistyped flag should not wait for a download
    profile = read_profile(profile_path) if profile_path else Profile()
    _check_backend(profile, profile_path, flags, any_backend)
    model = find_model(profile.model.path if name is None and profile.model else name, report)
    machine = read_topology().fingerprint
    saved = saved_profile_path(model.fingerprint, machine, saved_backend)
    if use_saved and not profile_path and saved.is_file():
        profile_path = saved
        profile = read_profile(saved)
        _check_backend(profile, profile_path, flags, any_backend)
        report(Notice(f"Using the tuned profile {saved}. Pass --no-profile to ignore it.", "note"))
    if model.synthetic:
        report(Notice("This model is synthetic: its weights are random, so only its speed means anything.", "note"))

    changed = []
    if profile.model and profile.model.fingerprint != model.fingerprint:
        changed.append("model")
    if profile.machine and profile.machine.fingerprint != machine:
        changed.append("machine")
    if changed:
        report(Notice(f"The profile was tuned for another {' and '.join(changed)}. Run rigtune tune again."))
    comparison = profile.measurements.placement_comparison() if profile.measurements and not changed else None
    trained_context = model.metadata.get(f"{model.architecture}.context_length")
    settings = profile.settings
    if not measures and isinstance(trained_context, int) and trained_context > 0:
        settings = profile.settings_as_run(trained_context)
    settings = replace(settings, **given(flags))
    if isinstance(settings, Settings) and settings.draft and not settings.draft.startswith("hf:"):
        settings = replace(settings, draft=str(expanded(settings.draft).absolute()))  # for profiles and exports
    return Choice(model, settings, profile_path, profile, comparison)


def _check_backend(profile: Profile, path: Path | None, flags: dict[str, str | None], any_backend: bool) -> None:
    if profile.backend != "embedded" and (given(flags) or not any_backend):
        advice = "Edit its [settings] instead." if any_backend else "Start it with rigtune serve --profile."
        raise InputError(f"{path} is a profile of llama.cpp, not of the embedded engine. {advice}")
