"""Holds an answer to a grammar, as a link of the sampling chain. llguidance says which tokens may come next."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.text.tokenizer import Tokenizer

_SPECIAL_PREFIX = b"\xff"  # marks a token that llguidance must match with no text
_KEPT_GRAMMARS = 8
_LIMITS = LLParserLimits(verbose_errors=False)


class GrammarError(InputError):
    """llguidance cannot compile a grammar, or a JSON schema inside it."""


class Constraint:
    """For one answer."""

    def __init__(self, matcher: LLMatcher, spell: Callable[[str], list[int]]) -> None:
        self._matcher = matcher
        self._spell = spell
        self._consumed = 0

    def copy(self) -> "Constraint":
        """For another answer. This one must not have begun."""
        return Constraint(self._matcher.deep_copy(), self._spell)

    def after(self, text: str) -> "Constraint | None":
        """Return a copy for an answer that has begun with this text, if the grammar allows such a beginning."""
        copy = self.copy()
        tokens = self._spell(text)
        return copy if copy._matcher.try_consume_tokens(tokens) == len(tokens) else None

    def apply(self, logits: NDArray[np.float32], answer: list[int]) -> None:
        self._matcher.consume_tokens(answer[self._consumed :])
        self._consumed = len(answer)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            raise RigtuneError(f"The answer could not be held to its schema: {_cause(self._matcher)}. Simplify it.")
        allowed = np.unpackbits(bits, count=len(logits), bitorder="little").view(bool)
        np.putmask(logits, ~allowed, -math.inf)
        if logits.max() == -math.inf:  # biases ban every way on, and the grammar counts for more
            logits[allowed] = 0


class Constrainer:
    """Compiles grammars for one vocabulary. Markup tokens count as the text that they print."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int) -> None:
        if not tokenizer.end_tokens:
            raise GrammarError("the model has no token that ends an answer")
        ends = sorted(token for token in tokenizer.end_tokens if token < vocabulary)
        self._speller = _Speller(tokenizer, vocabulary, ends[0])
        self._tokenizer = LLTokenizer(TokenizerWrapper(self._speller), eos_token=ends)
        self._compiled = lru_cache(_KEPT_GRAMMARS)(self._compile)  # an agent sends the same tools with every request

    def compile(self, lark: str) -> Constraint:
        return self._compiled(lark).copy()

    def _compile(self, lark: str) -> Constraint:
        matcher = LLMatcher(self._tokenizer, LLMatcher.grammar_from_lark(lark), log_level=0, limits=_LIMITS)
        if matcher.is_error():
            raise GrammarError(_cause(matcher))
        return Constraint(matcher, self._speller)


class _Speller:
    """A tokenizer as llguidance takes one. It is called to spell the text that a grammar leaves no choice about."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int, end_token: int) -> None:
        self.bos_token_id = None
        self.eos_token_id = end_token
        self.tokens = []
        for token in range(vocabulary):
            printed = b"" if token in tokenizer.end_tokens else tokenizer.bytes_of(token)
            self.tokens.append(printed or _SPECIAL_PREFIX + f"<[{token}]>".encode())
        self._tokenizer = tokenizer
        self._by_bytes = {printed: token for token, printed in enumerate(self.tokens)}

    def __call__(self, text: str) -> list[int]:
        data = text.encode()
        tokens = self._tokenizer.encode(text, add_bos=False)
        if b"".join(self.tokens[token] for token in tokens) == data:
            return tokens
        return self._longest_pieces(data)  # SentencePiece would put a space in front

    def _longest_pieces(self, data: bytes) -> list[int]:
        tokens = []
        while data:
            lengths = range(min(len(data), self._tokenizer.longest_piece), 0, -1)
            length = next((length for length in lengths if data[:length] in self._by_bytes), 1)
            if data[:length] in self._by_bytes:  # some vocabularies lack rare bytes
                tokens.append(self._by_bytes[data[:length]])
            data = data[length:]
        return tokens


def _cause(matcher: LLMatcher) -> str:
    return matcher.get_error().partition("\n")[0][:300].rstrip(".")
