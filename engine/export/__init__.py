"""The formats that a profile can be written in."""

from collections.abc import Callable

from rigtune.engine.tuning.profile import Profile, profile_text

FORMATS: dict[str, Callable[[Profile], str]] = {"profile": profile_text}
