"""One answer in the making: which tokens it needs evaluated next, and what it does with their logits."""

import codecs
import time

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.phase import Phase
from rigtune.engine.generation.answers import Answer, FinishReason, Question
from rigtune.engine.generation.logprobs import Logprob, logprob_of
from rigtune.engine.generation.sampling import Sampler
from rigtune.engine.model.kv_layout import UNDOABLE_POSITIONS
from rigtune.engine.runtime.batch import Segment
from rigtune.engine.runtime.memory.sequences import Sequence
from rigtune.engine.text.markers import MarkerScanner
from rigtune.engine.text.tokenizer import Tokenizer


class Generation:
    def __init__(self, question: Question, sequence: Sequence, tokenizer: Tokenizer, context: int) -> None:
        self.question = question
        self.sequence = sequence
        self.tokens = list(question.prompt)  # and then those that are chosen
        self.answer: Answer | None = None  # once it has ended
        self.stop_text: str | None = None  # the stop that ended it
        self.logprobs: list[Logprob] = []  # of the chosen tokens, if the question asks
        self.reused_tokens = 0  # of the prompt
        self.drafted_tokens = 0  # that a batch has checked
        self.accepted_tokens = 0
        self._tokenizer = tokenizer
        self._context = context
        self._sampler = Sampler(question.sampling, question.constraints)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")  # holds back a character until it is whole
        self._stop_scanner = MarkerScanner()
        self._decoded_tokens = 0
        self._pieces: list[str] = []
        self._started = time.perf_counter()
        self._prompt_ended: float | None = None

    @property
    def has_chosen(self) -> bool:
        return len(self.tokens) > len(self.question.prompt)

    @property
    def unread_count(self) -> int:
        return len(self.tokens) - len(self.sequence.tokens)

    @property
    def tokens_left(self) -> int:
        """The most that may still be chosen."""
        end = self._context + 1  # the last is never evaluated
        if self.question.limit is not None:
            end = min(end, len(self.question.prompt) + self.question.limit)
        return end - len(self.tokens)

    @property
    def phase(self) -> Phase:
        """An answer that has lost more than a draft's tokens reads them again as a prompt."""
        return Phase.DECODE if self.has_chosen and self.unread_count <= UNDOABLE_POSITIONS + 1 else Phase.PROMPT

    def begin(self) -> None:
        """Its turn has come, and the sequence holds as much of the prompt as can be reused."""
        self.reused_tokens = len(self.sequence.tokens)
        self._started = time.perf_counter()

    def next_segment(self, most_tokens: int) -> Segment:
        start = len(self.sequence.tokens)
        end = min(len(self.tokens), start + most_tokens)
        return Segment(self.sequence, self.tokens[start:end], outputs=1 if end == len(self.tokens) else 0)

    def advance(self, logits: NDArray[np.float32]) -> str:
        """Choose the next token, and return the text that can now be shown."""
        if self._prompt_ended is None:
            self._prompt_ended = time.perf_counter()
        else:
            self._decoded_tokens += 1
        token = self._sampler.choose(logits)
        reason: FinishReason | None = None
        data = b""
        if token in self._tokenizer.end_tokens:
            reason = "stop"
        else:
            self.tokens.append(token)
            if self.question.top_logprobs is not None:
                self.logprobs.append(logprob_of(token, logits, self.question.top_logprobs))
            data = self._tokenizer.bytes_of(token)
            if len(self.tokens) - len(self.question.prompt) == self.question.limit:
                reason = "length"
            elif len(self.tokens) > self._context:
                reason = "context"

        is_last = reason is not None
        self._stop_scanner.feed(self._utf8.decode(data, is_last))
        text, self.stop_text = self._stop_scanner.take(self.question.stops, is_last)
        self._pieces.append(text)
        if self.stop_text is not None:
            reason = "stop"
        if reason:
            self.answer = self.answer_so_far(reason)
        return text

    def answer_so_far(self, reason: FinishReason = "stop") -> Answer:
        now = time.perf_counter()
        prompt_ended = self._prompt_ended or now
        prompt_tokens = len(self.question.prompt)
        return Answer(
            text="".join(self._pieces),
            finish_reason=reason,
            prompt_tokens=prompt_tokens,
            reused_tokens=self.reused_tokens,
            generated_tokens=len(self.tokens) - prompt_tokens,
            prompt_seconds=prompt_ended - self._started,
            decoded_tokens=self._decoded_tokens,
            decode_seconds=now - prompt_ended,
        )
