"""How a source says that it has no reading."""

UNLOCK = "Press Unlock, or pass --unlock."


class SourceError(Exception):
    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.reason, self.remedy = reason, remedy
