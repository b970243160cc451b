"""What drafters have in common: a guess at the next tokens, and a record of how often such guesses are right."""

from dataclasses import dataclass, field


class Average:
    """Of roughly the latest `memory` values. It starts from a prior that is worth two."""

    def __init__(self, prior: float, memory: int = 48) -> None:
        self.value = prior
        self._count = 2
        self._memory = memory

    def add(self, value: float) -> None:
        self._count = min(self._memory, self._count + 1)
        self.value += (value - self.value) / self._count


@dataclass
class Guess:
    most_tokens: int  # that there is room for
    unread_tokens: int  # that come before it in the batch: the newest, and any that a recurrent state has taken back
    tokens: list[int] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)  # that each token is right, and all before it too

    @property
    def is_full(self) -> bool:
        return len(self.tokens) >= self.most_tokens

    @property
    def chance(self) -> float:
        """That all of it is right."""
        return self.chances[-1] if self.chances else 1.0

    def copy(self) -> "Guess":
        return Guess(self.most_tokens, self.unread_tokens, list(self.tokens), list(self.chances))

    def append(self, token: int, chance: float) -> None:
        """The chance is the token's own, given that those before it are right."""
        self.chances.append(self.chance * chance)
        self.tokens.append(token)
