"""What is asked of a model, and what comes back."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import msgspec

from rigtune.engine.generation.sampling import Adjustment, Sampling

FinishReason = Literal["stop", "length", "context"]


@dataclass(frozen=True)
class Question:
    prompt: list[int]
    sampling: Sampling
    limit: int | None = None  # in tokens
    stops: Collection[str] = ()
    constraints: tuple[Adjustment, ...] = ()  # they keep state, so a question that has any is asked once
    top_logprobs: int | None = None  # alternatives to note beside each token's logprob; None notes nothing


class Answer(msgspec.Struct):
    text: str
    finish_reason: FinishReason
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
