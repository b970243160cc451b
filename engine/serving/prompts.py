"""Turns a request into questions for the engine, and chooses how their answers are held in shape and read."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Report
from rigtune.engine.generation.answers import Question
from rigtune.engine.generation.constraints import Constrainer, Constraint, GrammarError
from rigtune.engine.generation.defaults import default_sampling
from rigtune.engine.generation.sampling import Adjustment
from rigtune.engine.generation.triggers import ReasoningBudget, StrictCalls
from rigtune.engine.model.file import ModelFile
from rigtune.engine.serving.queueing.choices import Choice
from rigtune.engine.serving.refusal import ContextFull, Unsupported
from rigtune.engine.serving.requests import Conversation, Options, Request
from rigtune.engine.text.chat import ChatTemplate
from rigtune.engine.text.formats import PlainReader, Reader
from rigtune.engine.text.formats.base.grammar import Rules
from rigtune.engine.text.tokenizer import Tokenizer

_MAX_BIASED_CHARACTERS = 100_000  # in all the texts of a logit_bias, which have to be tokenised
_MAX_COUNTED_CHARACTERS = 2**21
_COUNTED_CONTEXTS = 2  # a prompt that is too long is counted this far, so that its client knows how much to cut


class Prompter:
    def __init__(self, model: ModelFile, tokenizer: Tokenizer, context: int, vocabulary: int, report: Report) -> None:
        self.template = ChatTemplate(model, tokenizer)
        self.template.warm()
        self.defaults = default_sampling(model, vocabulary, report)
        self.tokenizer = tokenizer
        self._context = context
        self._vocabulary = vocabulary

    def prepare(self, request: Request) -> list[Choice]:
        options = request.options
        text = self._render(request.prompt, options) if isinstance(request.prompt, Conversation) else None
        prompt = self._tokens_of(request.prompt if text is None else text)
        biases = self._biases_of(options)
        links = self._links_of(request, text or "")
        ends_at_a_call = isinstance(request.prompt, Conversation) and not request.prompt.parallel_calls
        choices = []
        for index in range(request.choices):
            sampling = options.sampling(self.defaults, biases, index)
            constraints = tuple(link() for link in links)
            question = Question(prompt, sampling, options.limit, options.stops, constraints, request.top_logprobs)
            choices.append(Choice(index, question, self._reader_of(request, text or ""), ends_at_a_call))
        return choices

    def count(self, request: Request) -> int:
        assert isinstance(request.prompt, Conversation)
        return len(self.tokenize(self._render(request.prompt, request.options), add_bos=True))

    def tokenize(self, text: str, add_bos: bool, controls: bool = True) -> list[int]:
        """For a text that need not fit the context."""
        if len(text) > _MAX_COUNTED_CHARACTERS:
            raise InputError(f"A text to be counted may hold {_MAX_COUNTED_CHARACTERS:,} characters. Send it in parts.")
        return self.tokenizer.encode(text, add_bos, controls=controls)

    def check_tokens(self, tokens: Iterable[Any], advice: str) -> None:
        if not all(type(token) is int and 0 <= token < self._vocabulary for token in tokens):
            raise InputError(f"{advice} run from 0 to {self._vocabulary - 1}.")

    def _render(self, conversation: Conversation, options: Options) -> str:
        if not self.template.source:
            raise InputError("The model has no chat template. Use /v1/completions.")
        if conversation.tools and not self.template.format.calls_tools:
            raise Unsupported("tools", "with this model, whose chat template has no known format of calls")
        messages = conversation.messages
        if conversation.continues:
            if messages[-1].reasoning:
                raise Unsupported("reasoning_content", "in a message that is to be continued. Send only its text")
            messages = messages[:-1]
        is_off = options.reasoning_effort == "none" or options.reasoning_budget_tokens == 0
        return self.template.render(
            [message.for_template() for message in messages],
            [tool.for_template() for tool in conversation.tools],
            thinking=False if is_off else options.enable_thinking,
            effort=None if is_off else options.reasoning_effort,
            variables=options.chat_template_kwargs,
            prefill=conversation.prefill,
        )

    def _reader_of(self, request: Request, text: str) -> Reader:
        if isinstance(request.prompt, Conversation):
            return self.template.format.reader(text, request.prompt.schemas)
        return PlainReader()

    def _links_of(self, request: Request, text: str) -> list[Callable[[], Adjustment]]:
        """Return what makes each further link of the sampling chain, since every choice needs its own."""
        conversation = request.prompt
        if not isinstance(conversation, Conversation):
            if request.schema is None:
                return []
            rules = Rules()
            return [self._compile(rules.lark(rules.json(request.schema)), request.schema_field).copy]

        links: list[Callable[[], Adjustment]] = []
        format = self.template.format
        budget = request.options.reasoning_budget_tokens
        if 0 < budget < min(request.options.limit or self._context, self._context):
            links.append(lambda: ReasoningBudget(self.tokenizer, format, text, budget))
        if conversation.forced_tools or request.schema is not None:
            links.append(self._whole_answer_constraint(request, conversation, text).copy)
        elif any(tool.strict for tool in conversation.tools):
            calls = self._compile(format.grammar("", conversation.schemas, None, conversation.parallel_calls), "tools")
            links.append(lambda: StrictCalls(self.tokenizer, format, text, calls))
        return links

    def _whole_answer_constraint(self, request: Request, conversation: Conversation, text: str) -> Constraint:
        """A forced call counts for more than a schema, which is for the answer that follows the tool's result."""
        tools = conversation.schemas
        schema = request.schema
        field = request.schema_field
        if conversation.forced_tools:
            tools = {name: tools[name] for name in conversation.forced_tools}
            schema = None
            field = "tool_choice"
        before_prefill = text.removesuffix(conversation.prefill)
        grammar = self.template.format.grammar(before_prefill, tools, schema, conversation.parallel_calls)
        constraint = self._compile(grammar, field).after(conversation.prefill)
        if constraint is None:
            raise Unsupported(field, "after a last message that does not fit it. Change that message")
        return constraint

    def _compile(self, lark: str, field: str) -> Constraint:
        try:
            return self._constrainer.compile(lark)
        except GrammarError as error:
            raise Unsupported(field, f"with this schema: {error}") from error

    @cached_property
    def _constrainer(self) -> Constrainer:
        return Constrainer(self.tokenizer, self._vocabulary)

    def _tokens_of(self, prompt: Any) -> list[int]:
        if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):  # a batch of one
            prompt = prompt[0]
        is_exact = True
        if isinstance(prompt, str):
            fewest_tokens = len(prompt) // self.tokenizer.longest_piece
            if fewest_tokens > self._context:
                raise ContextFull(fewest_tokens, self._context, is_exact=False)
            most_tokens = _COUNTED_CONTEXTS * self._context
            prompt = self.tokenizer.encode(prompt, most_tokens=most_tokens)
            is_exact = len(prompt) <= most_tokens
        elif len(prompt) <= self._context:
            self.check_tokens(prompt, "Give one prompt. Its tokens")
        if len(prompt) > self._context:
            raise ContextFull(len(prompt), self._context, is_exact)
        if not prompt:
            raise InputError("The prompt is empty.")
        return prompt

    def _biases_of(self, options: Options) -> dict[int, float]:
        texts = [entry.target for entry in options.logit_bias if isinstance(entry.target, str)]
        if sum(map(len, texts)) > _MAX_BIASED_CHARACTERS:
            raise InputError(f"The texts in logit_bias may hold {_MAX_BIASED_CHARACTERS:,} characters. Give tokens.")
        biases: dict[int, float] = {}
        for entry in options.logit_bias:
            bias = -math.inf if entry.bias is False else entry.bias
            target = entry.target
            for token in self.tokenizer.encode(target, add_bos=False) if isinstance(target, str) else [target]:
                biases[token] = biases.get(token, 0.0) + bias
        self.check_tokens(biases, "Tokens in logit_bias")
        if options.ignore_eos:
            biases |= dict.fromkeys(self.tokenizer.end_tokens, -math.inf)
        return biases
