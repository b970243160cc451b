"""What the engine evaluates at once: the next tokens of one sequence or of several, in one phase."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings
from rigtune.engine.runtime.memory.sequences import Sequence

_DECODE_TOKENS = 16  # beyond about so many, the work that decoding repeats on every thread outweighs its barriers


class Pass(StrEnum):
    """A way through the model, for which each device has a program."""

    DECODE = "decode"
    PROMPT = "prompt"
    STREAMED = "streamed"  # a prompt so long that its experts are sent to the GPUs

    @property
    def phase(self) -> Phase:
        return Phase.DECODE if self is Pass.DECODE else Phase.PROMPT


@dataclass(slots=True)
class Segment:
    """Tokens that follow those of a sequence. Logits are wanted for the last `outputs` of them."""

    sequence: Sequence
    tokens: list[int]
    outputs: int = 1
    hidden: NDArray[np.float32] | None = None  # [tokens][columns], for a plan that takes or gives hidden states


class Batch:
    """Each phase has a program and threads of its own. On the CPU, both give the same bits."""

    def __init__(self, phase: Phase, segments: list[Segment]) -> None:
        self.phase = phase
        self.segments = segments  # at most one of each sequence
        self.token_count = 0
        self.output_count = 0
        for segment in segments:
            self.token_count += len(segment.tokens)
            self.output_count += segment.outputs


def batch_capacities(settings: Settings, context: int) -> dict[Phase, int]:
    """The most tokens in a batch of each phase."""
    return {
        Phase.DECODE: max(_DECODE_TOKENS, settings.sequence_count),
        Phase.PROMPT: min(settings.batch, context * settings.sequence_count),
    }
