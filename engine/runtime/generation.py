"""Generates an answer, a token at a time."""

import codecs
import time
from typing import Literal

import msgspec

from rigtune.engine.events import Progress, Report, Text
from rigtune.engine.model.tokenizer import Tokenizer
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.runtime.sampling import Sampler, Sampling


class Answer(msgspec.Struct):
    text: str
    finish_reason: Literal["stop", "length", "context"]
    prompt_tokens: int
    generated_tokens: int
    prompt_tps: float
    decode_tps: float | None  # None where no token was decoded


def generate(
    runner: Runner, tokenizer: Tokenizer, prompt: list[int], limit: int | None, sampling: Sampling, report: Report
) -> Answer:
    started = time.perf_counter()
    batch = runner.settings.batch
    for start in range(0, len(prompt), batch):
        logits = runner.evaluate(prompt[start : start + batch], outputs=int(start + batch >= len(prompt)))
        report(Progress("Reading the prompt", min(len(prompt), start + batch), len(prompt)))
    prompt_seconds, started = time.perf_counter() - started, time.perf_counter()

    sampler, pieces = Sampler(sampling), []
    decoder = codecs.getincrementaldecoder("utf-8")("replace")  # holds back a character until it is whole

    def emit(text: str) -> None:
        if text:
            pieces.append(text)
            report(Text(text))

    reason: Literal["stop", "length", "context"] = "stop"
    generated = 0
    while (token := sampler.choose(logits[0])) not in tokenizer.end_tokens:
        emit(decoder.decode(tokenizer.bytes_of(token)))
        generated += 1
        if generated == limit or runner.position == runner.context:
            reason = "length" if generated == limit else "context"
            break
        logits = runner.evaluate([token])
    emit(decoder.decode(b"", final=True))
    decode_tps = (runner.position - len(prompt)) / (time.perf_counter() - started) or None
    return Answer("".join(pieces), reason, len(prompt), generated, len(prompt) / prompt_seconds, decode_tps)
