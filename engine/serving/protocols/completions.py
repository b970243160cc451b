"""OpenAI's /v1/completions."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec

from rigtune.engine.generation.logprobs import Logprob
from rigtune.engine.serving.protocols.exchange import ServedModel
from rigtune.engine.serving.protocols.openai import ChoicesBody, ChoicesExchange, logprob_entries
from rigtune.engine.serving.queueing.outputs import Piece
from rigtune.engine.serving.requests import AlternativeCount, Json, Request
from rigtune.engine.text.formats import Part, Words


class _Body(ChoicesBody, kw_only=True):
    prompt: str | list[Any]
    logprobs: AlternativeCount | bool = False
    n_probs: AlternativeCount = 0  # llama-server's name

    @property
    def top_logprobs(self) -> int | None:
        if self.logprobs is False:
            return self.n_probs or None
        return int(self.logprobs)


class Completions(ChoicesExchange):
    protocol = "completions"
    id_prefix = "cmpl-"
    whole_object = "text_completion"
    chunk_object = "text_completion"

    def __init__(self, fields: Json, model: ServedModel) -> None:
        body = msgspec.convert(fields, _Body)
        super().__init__(body, model)
        self.request = Request(body, body.prompt, body.required_schema, choices=body.n, top_logprobs=body.top_logprobs)
        self._characters: Counter[int] = Counter()  # in each choice's tokens so far

    def delta(self, piece: Piece | None) -> Json:
        return self.content([piece.part] if piece else [])

    def content(self, parts: list[Part]) -> Json:
        return {"text": "".join(part.text for part in parts if isinstance(part, Words))}

    def shown_logprobs(self, choice: int, logprobs: Iterable[Logprob]) -> Json:
        entries = logprob_entries(logprobs, self.model.tokenizer)
        offsets = []
        for entry in entries:
            offsets.append(self._characters[choice])
            self._characters[choice] += len(entry["token"])
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [_by_text(entry["top_logprobs"]) for entry in entries],
            "text_offset": offsets,
            "content": entries,  # where llama-server's clients look
        }


def _by_text(alternatives: list[Json]) -> dict[str, float]:
    """Where two tokens print alike, the likelier counts."""
    by_text: dict[str, float] = {}
    for alternative in alternatives:
        by_text.setdefault(alternative["token"], alternative["logprob"])
    return by_text
