"""Drafts by finding the latest tokens earlier in the context, and guessing that the same will follow."""

from rigtune.engine.generation.generation import Generation
from rigtune.engine.generation.speculation.guesses import Average, Guess
from rigtune.engine.runtime.batch import Segment

# By the length of the match: the chance that it goes on. These are only where the averages start.
_PRIORS = {1: 0.1, 2: 0.25, 3: 0.4, 4: 0.5, 6: 0.65, 10: 0.8, 16: 0.9, 32: 0.95}
_LONGEST_MATCH = max(_PRIORS)
_LEAST_CHANCE = 0.04  # for which no batch is worth lengthening


class _Match:
    """The longest earlier run of tokens that is like the latest ones, and of those the most recent."""

    def __init__(self, tokens: list[int]) -> None:
        self.text = "".join(map(chr, tokens))  # a character for each token, since strings can be searched fast
        self.length = 0
        self.end = 0  # the position after it, which holds the guess
        self._search()

    def append(self, token: int) -> bool:
        """Return whether the match went on."""
        went_on = self.length > 0 and self.text[self.end] == chr(token)
        self.text += chr(token)
        if went_on:
            self.end += 1
            self.length = min(_LONGEST_MATCH, self.length + 1)
        else:
            self._search()
        return went_on

    def _search(self) -> None:
        self.length = 0
        self.end = len(self.text) - 1
        while self.length < _LONGEST_MATCH:
            start = self.text.rfind(self.text[-self.length - 1 :], 0, self.end)
            if start < 0:
                return
            self.length += 1
            self.end = start + self.length


class Lookup:
    """Its guesses cost nothing, so it learns from every one, whether or not a batch checked it."""

    def __init__(self) -> None:
        self._matches: dict[Generation, _Match] = {}
        averages = {length: Average(prior) for length, prior in _PRIORS.items()}
        self._rates: dict[int, Average] = {}  # by the length of the match
        for length in range(1, _LONGEST_MATCH + 1):
            self._rates[length] = averages.get(length) or self._rates[length - 1]

    def fill(self, guesses: dict[Generation, Guess]) -> None:
        for generation, guess in guesses.items():
            match = self._match_of(generation)
            following = match.text[match.end : match.end + guess.most_tokens]
            while match.length and not guess.is_full and guess.chance > _LEAST_CHANCE:
                index = len(guess.tokens)
                rate = self._rates[min(_LONGEST_MATCH, match.length + index)]
                guess.append(ord(following[index % len(following)]), rate.value)  # one that reaches the end repeats

    def follow(self, generation: Generation, segment: Segment, first_position: int, kept_tokens: int) -> None:
        pass

    def forget(self, generation: Generation) -> None:
        self._matches.pop(generation, None)

    def _match_of(self, generation: Generation) -> _Match:
        if generation not in self._matches:
            self._matches[generation] = _Match(generation.tokens)
        match = self._matches[generation]
        for token in generation.tokens[len(match.text) :]:
            rate = self._rates.get(match.length)
            went_on = match.append(token)
            if rate:
                rate.add(went_on)
        return match
