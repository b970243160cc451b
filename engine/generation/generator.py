"""Generates answers a token at a time, and keeps what the next prompt shares with the last one."""

import codecs
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.events import Notice, Progress, Report, Text
from rigtune.engine.expert_cache.cache import CacheLostError
from rigtune.engine.generation.sampling import Sampler, Sampling
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.markers import MarkerScanner
from rigtune.engine.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Question:
    prompt: list[int]
    sampling: Sampling
    limit: int | None = None
    stops: Sequence[str] = ()


class Answer(msgspec.Struct):
    text: str
    finish_reason: Literal["stop", "length", "context"]
    prompt_tokens: int
    reused_tokens: int  # of the prompt
    generated_tokens: int
    prompt_seconds: float
    decoded_tokens: int  # evaluated, which the last token of a cut answer is not
    decode_seconds: float

    @property
    def prompt_tps(self) -> float:
        return (self.prompt_tokens - self.reused_tokens) / self.prompt_seconds

    @property
    def decode_tps(self) -> float | None:
        return self.decoded_tokens / self.decode_seconds or None


class Generator:
    def __init__(self, runner: Runner, tokenizer: Tokenizer, reuses_prefixes: bool = False) -> None:
        self._runner, self._tokenizer, self._reuses_prefixes = runner, tokenizer, reuses_prefixes
        self._context: list[int] = []

    def answer(self, question: Question, report: Report, wanted: Callable[[], bool] = lambda: True) -> Answer | None:
        """Report the text as it comes. Returns None, early, once the answer is no longer wanted."""
        runner, prompt, started = self._runner, question.prompt, time.perf_counter()
        reused = self._keep_prefix(prompt)
        if (logits := self._read(prompt, report, wanted)) is None:
            return None
        prompt_seconds, started = time.perf_counter() - started, time.perf_counter()

        sampler, stops, pieces = Sampler(question.sampling), MarkerScanner(), []
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # holds back a character until it is whole

        def meets_a_stop(data: bytes, final: bool = False) -> bool:
            stops.feed(decoder.decode(data, final))
            text, stop = stops.take(question.stops, final)
            if text:
                pieces.append(text)
                report(Text(text))
            return stop is not None

        reason: Literal["stop", "length", "context"] = "stop"
        generated, stopped = 0, False
        while (token := sampler.choose(logits[0])) not in self._tokenizer.end_tokens:
            generated += 1
            if stopped := meets_a_stop(self._tokenizer.bytes_of(token)):
                break
            if generated == question.limit or runner.position == runner.context:
                reason = "length" if generated == question.limit else "context"
                break
            if not wanted():
                return None
            logits = self._evaluate([token], 1, report)
        if not stopped and meets_a_stop(b"", final=True):
            reason = "stop"
        decoded, seconds = runner.position - len(prompt), time.perf_counter() - started
        return Answer("".join(pieces), reason, len(prompt), reused, generated, prompt_seconds, decoded, seconds)

    def _keep_prefix(self, prompt: list[int]) -> int:
        pairs = enumerate(zip(self._context, prompt[:-1], strict=False))  # the last token must give its logits
        shared = next((at for at, (old, new) in pairs if old != new), min(len(self._context), len(prompt) - 1))
        del self._context[self._runner.rewind(shared) :]
        return len(self._context)

    def _read(self, prompt: list[int], report: Report, wanted: Callable[[], bool]) -> NDArray[np.float32] | None:
        runner, bookmark = self._runner, 0
        if self._reuses_prefixes and runner.plan.recurrences:
            # Templates rewrite the assistant's turn once it is history, so the next prompt may part where that opens.
            backwards = range(len(prompt) - 1, max(runner.position, len(prompt) - 16), -1)
            bookmark = next((at for at in backwards if self._tokenizer.is_control(prompt[at])), len(prompt) - 1)
        while wanted():
            if runner.position == bookmark > 0:
                runner.bookmark()
            end = min(runner.position + runner.settings.batch, bookmark if runner.position < bookmark else len(prompt))
            logits = self._evaluate(prompt[runner.position : end], int(end == len(prompt)), report)
            report(Progress("Reading the prompt", end, len(prompt)))
            if end == len(prompt):
                return logits
        return None

    def _evaluate(self, tokens: list[int], outputs: int, report: Report) -> NDArray[np.float32]:
        try:
            logits = self._runner.evaluate(tokens, outputs)
        except CacheLostError as error:
            report(Notice(f"{error} The CPU has taken over its experts."))
            logits = self._runner.evaluate(self._context[self._runner.rewind(len(self._context)) :] + tokens, outputs)
        self._context += tokens
        return logits
