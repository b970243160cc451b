"""The text that trials read: Python's own prose and code, or a user's requests."""

from collections.abc import Callable

import msgspec

from rigtune.engine.base.errors import InputError
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.text.sample_text import CHARACTERS_PER_TOKEN, prompt_text
from rigtune.engine.tuning.workloads.request_file import read_requests

Tokenise = Callable[[str, bool], list[int]]  # a text, and whether it opens a context, which may start with BOS
_OPENING_PROMPT = -1


class Texts(msgspec.Struct, frozen=True):
    """It goes to a trial's process and no further."""

    own_prompts: list[str] = []

    @classmethod
    def of(cls, workload: Workload, model: ModelFile) -> "Texts":
        traffic = workload.traffic
        if not (traffic and traffic.path):
            return cls()
        requests = read_requests(traffic.path, model)
        assert requests.workload.traffic
        if requests.workload.traffic.digest != traffic.digest:
            raise InputError(f"The workload {traffic.path} has changed since it was tuned for. Tune afresh.")
        return cls(requests.prompts)

    def opening(self, tokenise: Tokenise, count: int) -> list[int]:
        """What lies in the context before a test. A shorter one is the start of a longer."""
        if not count:
            return []
        characters = _characters_for(count)
        text = max(self.own_prompts, key=len, default="")[:characters]
        text += prompt_text(_OPENING_PROMPT, False, characters - len(text))
        return tokenise(text, True)[:count]

    def turn(self, tokenise: Tokenise, number: int, held_out: bool, count: int, opens: bool) -> list[int]:
        """What a test reads. Of a user's request it is the end, so that the model goes on to answer it."""
        characters = _characters_for(count)
        if not self.own_prompts:
            return tokenise(prompt_text(number, held_out, characters), opens)[:count]
        prompts = self.own_prompts[int(held_out) :: 2] or self.own_prompts
        text = prompts[number % len(prompts)][-characters:]
        text = prompt_text(number, held_out, characters - len(text)) + text
        # Requests come round again, and a server would find them in its cache but for a number in front.
        head = tokenise(f"{number}\n", opens)[: count - 1]
        return head + tokenise(text, False)[len(head) - count :]


def _characters_for(token_count: int) -> int:
    return CHARACTERS_PER_TOKEN * token_count + 100
