"""Turns a request into a question for the engine, and chooses how its answer is to be read."""

from http import HTTPStatus

from rigtune.engine.errors import InputError
from rigtune.engine.model.chat import TEMPLATE_KEY, render_chat
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.tokenizer import Tokenizer
from rigtune.engine.runtime.generation import Question
from rigtune.engine.serving.markup import Markup, Plain, markup_of, reads_tool_calls
from rigtune.engine.serving.requests import Chat, Completion, Refusal


class Prompter:
    def __init__(self, model: ModelFile, tokenizer: Tokenizer, context: int, vocabulary: int) -> None:
        self._model, self._tokenizer, self._context, self._vocabulary = model, tokenizer, context, vocabulary

    def prepare(self, request: Chat | Completion) -> tuple[Question, Markup]:
        prompt, markup = self._of_chat(request) if isinstance(request, Chat) else (request.prompt, Plain())
        if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
            prompt = prompt[0]
        if isinstance(prompt, str):
            self._check_length(len(prompt) // self._tokenizer.longest_piece)
            prompt = self._tokenizer.encode(prompt, most_tokens=self._context)
        self._check_length(len(prompt))
        if not prompt:
            raise InputError("The prompt is empty.")
        if not all(type(token) is int and 0 <= token < self._vocabulary for token in (*prompt, *request.logit_bias)):
            raise InputError(f"Give one prompt. Tokens there and in logit_bias run from 0 to {self._vocabulary - 1}.")
        return Question(prompt, request.sampling(self._tokenizer.end_tokens), request.limit, request.stops), markup

    def _of_chat(self, request: Chat) -> tuple[str, Markup]:
        if not (template := self._model.get(TEMPLATE_KEY, str, "")):
            raise InputError("The model has no chat template. Use /v1/completions.")
        if request.tools and not reads_tool_calls(template):
            raise InputError("Tool calls are read in Qwen's and gpt-oss's formats, and this model uses neither.")
        messages = [message.for_template() for message in request.messages]
        prompt = render_chat(self._model, self._tokenizer, messages, request.template_options(), "Check the messages.")
        return prompt, markup_of(template, prompt, {t.function.name: t.function.parameters for t in request.tools})

    def _check_length(self, tokens: int) -> None:
        if tokens > self._context:
            message = f"The prompt is longer than the context of {self._context} tokens. Cut it, or raise --context."
            raise Refusal(HTTPStatus.BAD_REQUEST, message, "context_length_exceeded")
