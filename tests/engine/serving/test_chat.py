"""Chats and text completions, through OpenAI's client."""

import json
import math
from typing import Literal

import openai
import pydantic
import pytest

from support.stand_in import call

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # text completions are
HI = [{"role": "user", "content": "Hi"}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Köln"]}}, "required": ["city"]}
LOOK = {"type": "function", "function": {"name": "look", "parameters": CITY}}
WAIT = {"type": "function", "function": {"name": "wait"}}


class Verdict(pydantic.BaseModel):
    guilty: bool
    of: Literal["theft", "fraud"]


def chat(gpt, stream=False, **fields):
    fields = {"model": "any", "messages": HI} | fields
    if not stream:
        return gpt.chat.completions.create(**fields)
    with gpt.chat.completions.stream(**fields, stream_options={"include_usage": True}) as chunks:
        return chunks.get_final_completion()


def calls_of(choice):
    return [(one.function.name, json.loads(one.function.arguments)) for one in choice.message.tool_calls]


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_with_reasoning_calls_and_their_results(server, gpt, stream):
    server.script = "<think>Hm €</think>Let me see." + call("look", city="Oslo") + call("wait")
    reply = chat(gpt, stream, tools=[LOOK, WAIT])
    (choice,) = reply.choices
    assert (choice.message.reasoning_content, choice.message.content) == ("Hm €", "Let me see.")
    assert (calls_of(choice), choice.finish_reason) == ([("look", {"city": "Oslo"}), ("wait", {})], "tool_calls")
    assert reply.usage.completion_tokens_details.reasoning_tokens == len("<Hm €".encode())

    results = [{"role": "tool", "tool_call_id": one.id, "content": "Rain"} for one in choice.message.tool_calls]
    server.script = "It rains. STOP here"
    second = chat(gpt, stream, messages=[*HI, choice.message, *results], tools=[LOOK, WAIT], stop="STOP")
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("It rains. ", "stop")
    assert server.prompts[1].startswith(server.prompts[0] + "<think>Hm €</think>Let me see.<tool_call>")
    assert '{"city": "Oslo"}' in server.prompts[1] and server.prompts[1].count("tool: Rain") == 2
    assert second.usage.prompt_tokens_details.cached_tokens >= reply.usage.prompt_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_without_parallel_calls_the_model_is_stopped_at_the_first(server, gpt, stream):
    server.script = call("wait") + call("look", city="Oslo")
    reply = chat(gpt, stream, tools=[LOOK, WAIT], parallel_tool_calls=False)
    assert (calls_of(reply.choices[0]), reply.choices[0].finish_reason) == ([("wait", {})], "tool_calls")
    assert reply.usage.completion_tokens == len(server.tokenizer.encode(call("wait"), add_bos=False))


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "function": {"name": "look"}},
        {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [LOOK]}},
    ],
)
def test_a_forced_call_follows_the_reasoning_whatever_the_model_would_say(server, gpt, choice):
    server.script = "<think>No tools.</think>I would rather talk."
    (answer,) = chat(gpt, tools=[WAIT, LOOK], tool_choice=choice, parallel_tool_calls=False).choices
    assert answer.message.reasoning_content == "No tools."
    assert calls_of(answer) in ([("look", {"city": "Oslo"})], [("look", {"city": "Köln"})])


def test_a_strict_tool_need_not_be_called_but_its_arguments_fit(server, gpt):
    strict = {"type": "function", "function": LOOK["function"] | {"strict": True}}
    server.script = f"<think>{call('x')}</think>No need."
    assert chat(gpt, tools=[strict]).choices[0].message.content == "No need."
    server.script = "Well. " + call("look", city="Oops")
    assert calls_of(chat(gpt, tools=[LOOK]).choices[0]) == [("look", {"city": "Oops"})]
    assert calls_of(chat(gpt, tools=[strict]).choices[0]) == [("look", {"city": "Oslo"})]


def test_random_weights_answer_in_a_schema_each_choice_in_its_own_way(server, gpt):
    fields = {"response_format": Verdict, "n": 8, "seed": 1, "temperature": 50, "reasoning_effort": "none"}
    reply = gpt.chat.completions.parse(model="any", messages=HI, **fields, top_p=1, extra_body={"min_p": 0})
    assert [choice.index for choice in reply.choices] == list(range(8))
    assert len({choice.message.parsed.model_dump_json() for choice in reply.choices}) > 1
    assert server.prompts[0].endswith("assistant: <think></think>")


def test_with_tools_and_a_schema_the_answer_is_either(server, gpt):
    fields = {"tools": [LOOK], "response_format": {"type": "json_object"}}
    server.script = call("look", city="Oslo")
    assert calls_of(chat(gpt, **fields).choices[0]) == [("look", {"city": "Oslo"})]
    server.script = '{"a": [1]}'
    assert chat(gpt, **fields).choices[0].message.content == '{"a": [1]}'


def test_a_last_message_of_the_assistant_is_continued_even_within_a_schema(server, gpt):
    begun = [*HI, {"role": "assistant", "content": '{"guilty": true, "of": "f'}]
    schema = {"type": "json_schema", "json_schema": {"name": "v", "schema": Verdict.model_json_schema()}}
    server.script = 'raud"}'
    assert chat(gpt, messages=begun).choices[0].message.content == 'raud"}'
    assert server.prompts[0].endswith('assistant: {"guilty": true, "of": "f')
    server.script = 'lood"}'
    assert chat(gpt, messages=begun, response_format=schema).choices[0].message.content == 'raud"}'
    with pytest.raises(openai.BadRequestError, match="does not fit"):
        chat(gpt, messages=[*HI, {"role": "assistant", "content": "Well,"}], response_format=schema)


def test_choices_are_the_answers_of_successive_seeds(gpt):
    fields = {"max_tokens": 12, "temperature": 5, "extra_body": {"ignore_eos": True}}
    alone = [chat(gpt, seed=seed, **fields).choices[0].message.content for seed in (7, 8, 9)]
    together = chat(gpt, n=3, seed=7, **fields)
    assert [choice.message.content for choice in together.choices] == alone and len(set(alone)) == 3
    assert together.usage.completion_tokens == 36
    streamed = ["", "", ""]
    for chunk in gpt.chat.completions.create(model="any", messages=HI, n=3, seed=7, stream=True, **fields):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == alone


@pytest.mark.parametrize("stream", [False, True])
def test_every_token_has_its_logprob_even_where_its_text_is_held_back(server, gpt, stream):
    server.script = "a€ <"
    entries = chat(gpt, stream, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == "a€ <"
    for entry in entries:
        assert entry.top_logprobs[0].bytes == entry.bytes and entry.top_logprobs[1].logprob < -50 < entry.logprob


def test_a_text_completion_has_logprobs_in_its_own_form(server, gpt):
    server.script = "abc"
    logprobs = gpt.completions.create(model="any", prompt="x", logprobs=1).choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (["a", "b", "c"], [0, 1, 2])
    assert logprobs.top_logprobs == [{text: pytest.approx(0)} for text in "abc"]


def test_the_files_settings_are_the_defaults(server, gpt):
    chat(gpt, max_tokens=1, logit_bias={"3": 100, "4": 1})
    chat(gpt, max_tokens=1, temperature=0)
    first, second = (question.sampling for question in server.questions)
    assert (first.temperature, first.top_k, first.biases) == (0.6, 20, {3: -math.inf, 4: 1})
    assert (second.temperature, second.top_k) == (0, 20)


def test_a_full_context_is_refused_in_the_words_that_clients_look_for(gpt):
    with pytest.raises(openai.BadRequestError) as raised:
        gpt.completions.create(model="any", prompt="a" * 1499)
    assert raised.value.code == "context_length_exceeded"
    assert "This model's maximum context length is 1000 tokens" in raised.value.message
    assert (raised.value.body["n_prompt_tokens"], raised.value.body["n_ctx"]) == (1500, 1000)
