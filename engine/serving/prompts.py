"""Turns a request into a question for the engine, and chooses how its answer is to be read."""

import math
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

import msgspec

from rigtune.engine.base.errors import InputError
from rigtune.engine.generation.answers import Question
from rigtune.engine.model.file import ModelFile
from rigtune.engine.serving.refusal import Refusal
from rigtune.engine.serving.requests import Chat, Completion, GenerationRequest
from rigtune.engine.text.chat import ChatTemplate
from rigtune.engine.text.formats import PlainReader, Reader
from rigtune.engine.text.tokenizer import Tokenizer

_MAX_BIASED_CHARACTERS = 100_000  # in all the texts of a logit_bias, which have to be tokenised


class Prompter:
    def __init__(self, model: ModelFile, tokenizer: Tokenizer, context: int, vocabulary: int) -> None:
        self._template = ChatTemplate(model, tokenizer)
        self._template.warm()
        self._tokenizer = tokenizer
        self._context = context
        self._vocabulary = vocabulary

    def prepare(self, request: Chat | Completion) -> tuple[Question, Reader]:
        markup: Reader = PlainReader()
        if isinstance(request, Chat):
            text, markup = self._render(request)
            prompt = self._tokens_of(text)
        else:
            prompt = self._tokens_of(request.prompt)
        sampling = request.sampling(self._biases_of(request))
        return Question(prompt, sampling, request.limit, request.stops), markup

    def _render(self, request: Chat) -> tuple[str, Reader]:
        template = self._template
        if not template.source:
            raise InputError("The model has no chat template. Use /v1/completions.")
        if request.tools and not template.format.calls_tools:
            raise InputError("The model's chat template has no known format of tool calls. Send no tools.")
        messages = [message.for_template() for message in request.messages]
        text = template.render(messages, msgspec.to_builtins(request.tools), variables=request.template_options())
        schemas = {tool.function.name: tool.function.parameters for tool in request.tools}
        return text, template.format.reader(text, schemas)

    def _tokens_of(self, prompt: str | list[Any]) -> list[int]:
        if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):  # a batch of one
            prompt = prompt[0]
        if isinstance(prompt, str):
            self._check_length(len(prompt) // self._tokenizer.longest_piece)  # the fewest tokens that it can have
            prompt = self._tokenizer.encode(prompt, most_tokens=self._context)
        self._check_length(len(prompt))
        if not prompt:
            raise InputError("The prompt is empty.")
        self._check_tokens(prompt)
        return prompt

    def _biases_of(self, request: GenerationRequest) -> dict[int, float]:
        texts = [entry.target for entry in request.logit_bias if isinstance(entry.target, str)]
        if sum(map(len, texts)) > _MAX_BIASED_CHARACTERS:
            raise InputError(f"The texts in logit_bias may hold {_MAX_BIASED_CHARACTERS:,} characters. Give tokens.")
        biases: dict[int, float] = {}
        for entry in request.logit_bias:
            bias = -math.inf if entry.bias is False else entry.bias
            target = entry.target
            for token in self._tokenizer.encode(target, add_bos=False) if isinstance(target, str) else [target]:
                biases[token] = biases.get(token, 0.0) + bias
        self._check_tokens(biases)
        if request.ignore_eos:
            biases |= dict.fromkeys(self._tokenizer.end_tokens, -math.inf)
        return biases

    def _check_length(self, tokens: int) -> None:
        if tokens > self._context:
            message = f"The prompt is longer than the context of {self._context} tokens. Cut it, or raise --context."
            raise Refusal(HTTPStatus.BAD_REQUEST, message, "context_length_exceeded")

    def _check_tokens(self, tokens: Iterable[Any]) -> None:
        if not all(type(token) is int and 0 <= token < self._vocabulary for token in tokens):
            raise InputError(f"Give one prompt. Tokens there and in logit_bias run from 0 to {self._vocabulary - 1}.")
