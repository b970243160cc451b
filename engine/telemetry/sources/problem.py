"""How a source says that it has no reading."""

from rigtune.engine.telemetry.actions import Action, for_terminal


class SourceError(Exception):
    def __init__(self, reason: str, remedy: str = "", action: Action | None = None) -> None:
        super().__init__(reason, remedy)
        self.reason = reason
        self.remedy = remedy
        self.action = action


class NeedsRootError(SourceError):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, for_terminal("", "unlock"), "unlock")
