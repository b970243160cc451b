"""Links of the sampling chain that leave an answer alone until something in its text sets them off."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.generation.constraints import Constraint
from rigtune.engine.text.formats import Format
from rigtune.engine.text.tokenizer import Tokenizer

_TAIL_BYTES = 128  # more than any mark has


class _Follower:
    """Follows an answer's text, and whether that is in its reasoning."""

    def __init__(self, tokenizer: Tokenizer, format: Format, prompt: str) -> None:
        self.is_reasoning = format.tags.is_thinking(prompt)
        self._tokenizer = tokenizer
        self._tags = format.tags
        self._tail = b""  # since the last mark
        self._followed = 0

    def follow(self, answer: list[int]) -> Iterator[bytes]:
        """After each new token outside the reasoning, yield the end of the text."""
        for token in answer[self._followed :]:
            self._followed += 1
            self._tail = self._tail[-_TAIL_BYTES:] + self._tokenizer.bytes_of(token)
            mark = self._tags.thought_end if self.is_reasoning else self._tags.thought
            _, found, rest = self._tail.partition(mark.encode())
            if found:
                self.is_reasoning = not self.is_reasoning
                self._tail = rest
            if not self.is_reasoning:
                yield self._tail


class ReasoningBudget:
    """Closes the reasoning once the answer has so many tokens."""

    def __init__(self, tokenizer: Tokenizer, format: Format, prompt: str, budget_tokens: int) -> None:
        self._follower = _Follower(tokenizer, format, prompt)
        self._budget_tokens = budget_tokens
        self._closing = tokenizer.encode(format.tags.thought_end, add_bos=False)  # what is left of it

    def apply(self, logits: NDArray[np.float32], answer: list[int]) -> None:
        for _ in self._follower.follow(answer):
            pass
        if not (self._closing and self._follower.is_reasoning and len(answer) >= self._budget_tokens):
            return
        logits[:] = -math.inf
        logits[self._closing.pop(0)] = 0


class StrictCalls:
    """The model is free to call or not. Once it opens a call, the rest of the answer is held to the calls' grammar."""

    def __init__(self, tokenizer: Tokenizer, format: Format, prompt: str, calls: Constraint) -> None:
        self._follower = _Follower(tokenizer, format, prompt)
        self._openers = [opener.encode() for opener in format.call_openers]
        self._must_come_first = format.tags.calls_come_first
        self._calls = calls
        self._begun: Constraint | None = None
        self._begun_at = 0

    def apply(self, logits: NDArray[np.float32], answer: list[int]) -> None:
        if not self._begun:
            for tail in self._follower.follow(answer):
                self._begun = self._call_begun_in(tail)
            self._begun_at = len(answer)
        if self._begun:
            self._begun.apply(logits, answer[self._begun_at :])

    def _call_begun_in(self, tail: bytes) -> Constraint | None:
        for start in sorted(tail.rindex(opener) for opener in self._openers if opener in tail):
            if self._must_come_first and tail[:start].strip():
                continue
            if begun := self._calls.after(tail[start:].decode(errors="replace")):
                return begun
        return None
