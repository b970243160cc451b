"""From a request's bytes to the engine's question. No model is run."""

import json
import math

import pytest

from rigtune import InputError
from rigtune.engine.base.events import ignore
from rigtune.engine.generation.sampling import Sampling
from rigtune.engine.model.file import open_model
from rigtune.engine.serving.prompts import Prompter
from rigtune.engine.serving.protocols.chat import Chat
from rigtune.engine.serving.protocols.completions import Completions
from rigtune.engine.serving.protocols.exchange import ServedModel
from rigtune.engine.serving.protocols.messages import Messages
from rigtune.engine.serving.protocols.responses import Responses
from rigtune.engine.serving.refusal import Refusal
from rigtune.engine.serving.requests import Options
from rigtune.engine.serving.server import read_exchange
from rigtune.engine.text.chat import TEMPLATE_KEY
from rigtune.engine.text.tokenizer import load_tokenizer
from support.models import Model, sentencepiece_vocabulary

HI = {"role": "user", "content": "Hi"}
NOW = {"type": "function", "function": {"name": "now"}}
END = 2
A = 259  # the token of "▁a"
# As Qwen3's template does, this one takes every message's content for a string.
NEEDS_CONTENT = (
    "{# <tool_call> #}{% for m in messages %}[{{ m.reasoning_content }}|{{ m.content.strip() }}"
    "{% for call in m.tool_calls %}|{{ call.function.arguments | items | list }}{% endfor %}]{% endfor %}"
    "{% if enable_thinking is false %}off{% endif %}"
)


def read(protocol, **fields):
    return read_exchange(protocol, json.dumps(fields).encode(), ServedModel("m", None)).request


def chat(**fields):
    return read(Chat, **{"messages": [HI]} | fields)


def refusal_of(**fields):
    with pytest.raises(Refusal) as raised:
        chat(**fields)
    assert raised.value.status == 400
    return raised.value


def called(arguments, **message):
    call = {"id": "a", "type": "function", "function": {"name": "now", "arguments": arguments}}
    return [HI, {"role": "assistant", "tool_calls": [call]} | message, {"role": "tool", "content": "Noon"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    metadata = sentencepiece_vocabulary(["▁a", "a", "▁"]) | {TEMPLATE_KEY: NEEDS_CONTENT}
    return open_model(Model("llama", metadata).write(tmp_path_factory.mktemp("v") / "v.gguf"))


def question_of(model, request):
    return (
        Prompter(model, load_tokenizer(model), context=100, vocabulary=262, report=ignore).prepare(request)[0].question
    )


def prompt_of(model, request):
    return b"".join(map(load_tokenizer(model).bytes_of, question_of(model, request).prompt))


@pytest.mark.parametrize(
    ("given", "same_as"),
    [
        # Null is absent
        ({"temperature": None, "n": None, "tools": None, "grammar": None}, {}),
        ({"stream_options": {"include_usage": None}}, {}),
        ({"stop": ["a", None]}, {"stop": ["a"]}),
        ({"logit_bias": {"5": None}}, {}),
        ({"chat_template_kwargs": {"enable_thinking": None}}, {}),
        ({"response_format": {"type": "text", "json_schema": None}}, {}),
        (
            {"tools": [{"type": None, "function": {"name": "now", "description": None, "parameters": None}}]},
            {"tools": [NOW]},
        ),
        ({"messages": [HI | {"name": None, "tool_calls": None}]}, {}),
        ({"messages": called(None, content=None)}, {"messages": called("")}),
        # No effect on the answer
        ({"keep_alive": "5m", "cache_prompt": True, "n_keep": 4, "options": {"num_ctx": 4096}, "new": [1]}, {}),
        ({"xtc_probability": 0, "xtc_threshold": 0.1, "mirostat": 0, "mirostat_tau": 5, "typical_p": 1.0}, {}),
        ({"dry_multiplier": 0.0, "dry_base": 1.75, "top_n_sigma": -1, "dynatemp_range": 0}, {}),
        (
            {
                "grammar": "",
                "lora": [],
                "n_probs": 0,
                "logprobs": 0,
                "logit_bias": [],
                "reasoning_format": "auto",
                "n": 1.0,
            },
            {},
        ),
        ({"samplers": ["penalties", "dry", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]}, {}),
        ({"samplers": "edskypmxt"}, {}),
        # Other spellings
        ({"tools": [NOW], "tool_choice": "none"}, {"tool_choice": "none"}),
        ({"top_k": 7.0, "seed": 3.0, "max_tokens": 1e3}, {"top_k": 7, "seed": 3, "max_tokens": 1000}),
        ({"n_predict": 8, "max_completion_tokens": 9, "max_tokens": 10}, {"max_tokens": 8}),
        ({"n_predict": None, "max_completion_tokens": 9, "max_tokens": 10}, {"max_tokens": 9}),
        ({"n_predict": -1}, {}),
        ({"repetition_penalty": 1.1}, {"repeat_penalty": 1.1}),
        ({"reasoning": {"effort": "low"}}, {"reasoning_effort": "low"}),
        ({"json_schema": {"const": None}}, {"response_format": {"type": "json_object", "schema": {"const": None}}}),
        ({"options": {"num_predict": 8, "top_k": 1}, "top_k": 2}, {"max_tokens": 8, "top_k": 2}),
        ({"logit_bias": [[5.0, 2]]}, {"logit_bias": {"5": 2}}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_requests_that_mean_the_same(given, same_as):
    first, second = chat(**given), chat(**same_as)
    assert first.prompt == second.prompt and first.schema == second.schema
    for name in Options.__struct_fields__:
        assert getattr(first.options, name) == getattr(second.options, name)


@pytest.mark.parametrize(
    "fields",
    [
        {"best_of": 2},
        {"echo": True},
        {"xtc_probability": 0.5},
        {"dry_multiplier": 0.8},
        {"mirostat": 2},
        {"top_n_sigma": "high"},
        {"grammar": 'root ::= "a"'},
        {"samplers": ["temperature", "penalties", "top_k", "top_p", "min_p"]},
        {"samplers": 1},
        {"continue_final_message": True},
        {"add_generation_prompt": False},
        {"functions": [{"name": "now"}]},
    ],
    ids=str,
)
def test_a_field_that_would_change_the_answer_is_refused_by_name(fields):
    error = refusal_of(**fields)
    assert (error.code, error.parameter) == ("unsupported_parameter", next(iter(fields)))


@pytest.mark.parametrize(
    "fields", [{"top_k": 1.5}, {"max_tokens": 0}, {"max_tokens": True}, {"logit_bias": [[1, True]]}], ids=str
)
def test_a_value_of_the_wrong_kind_is_refused(fields):
    assert next(iter(fields)) in refusal_of(**fields).message


def test_null_and_floats_stay_as_they_are_in_schemas_and_arguments():
    value = {"default": None, "enum": [None, 1.0], "function": {"a": None}}
    tool = {"type": "function", "function": {"name": "now", "parameters": value}}
    schema = {"type": "json_schema", "json_schema": {"name": "a", "strict": None, "schema": value}}
    request = chat(tools=[tool], messages=called(value), response_format=schema)
    kept = [request.schema, request.prompt.tools[0].parameters, request.prompt.messages[1].calls[0].arguments]
    assert repr(kept) == repr([value] * 3)


@pytest.mark.parametrize(
    "fields",
    [{"reasoning_effort": "none"}, {"enable_thinking": False}, {"think": False}, {"thinking": {"type": "disabled"}}],
)
def test_reasoning_can_be_switched_off(model, fields):
    assert prompt_of(model, chat(**fields)) == b" [|Hi]off"


@pytest.mark.parametrize("depth", [101, 400, 990, 10**5])
def test_deep_nesting_is_refused_wherever_it_is(depth):
    deep = "[" * depth + "]" * depth
    places = [
        {"messages": called(deep)},
        {"messages": called("DEEP")},
        {"tools": [{"type": "function", "function": {"name": "now", "parameters": {"a": "DEEP"}}}]},
        {"chat_template_kwargs": {"a": "DEEP"}},
        {"metadata": "DEEP"},
    ]
    for fields in places:
        with pytest.raises(Refusal, match="nested more than 100 levels"):
            read_exchange(
                Chat, json.dumps({"messages": [HI]} | fields).replace('"DEEP"', deep).encode(), ServedModel("m", None)
            )


def test_nesting_at_the_limit_reaches_the_template(model):
    request = chat(messages=called('{"a":' * 100 + "1" + "}" * 100))
    with pytest.raises(Refusal, match="maximum context length"):
        question_of(model, request)


@pytest.mark.parametrize("content", [{}, {"content": None}, {"content": ""}, {"content": []}])
def test_a_turn_of_reasoning_and_a_call_keeps_its_empty_content(model, content):
    request = chat(tools=[NOW], messages=called('{"zone": 1}', reasoning_content="Hm", **content))
    assert prompt_of(model, request) == b" [|Hi][Hm||[('zone', 1)]][|Noon]"


def test_the_three_protocols_read_into_one_conversation():
    arguments = {"zone": None}
    schema = {"type": "object", "properties": {"zone": {"default": None}}}
    texts = [{"type": "text", "text": text} for text in "ab"]
    turn = {"role": "assistant", "content": "Wait", "reasoning": "Hm"}
    turn["tool_calls"] = [{"id": "a", "function": {"name": "now", "arguments": arguments}}]
    as_chat = chat(
        messages=[
            {"role": "system", "content": texts},
            HI,
            turn,
            {"role": "tool", "tool_call_id": "a", "content": "12"},
        ],
        tools=[{"function": {"name": "now", "parameters": schema}}],
        tool_choice="required",
    )
    items = [
        HI,
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait"}]},
        {"type": "function_call", "call_id": "a", "name": "now", "arguments": arguments},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_text", "text": "12"}]},
    ]
    tools = [{"type": "function", "name": "now", "parameters": schema}]
    as_responses = read(Responses, instructions="a\nb", input=items, tools=tools, tool_choice=tools[0])
    blocks = [
        {"type": "thinking", "thinking": "Hm", "signature": ""},
        {"type": "text", "text": "Wait"},
        {"type": "tool_use", "id": "a", "name": "now", "input": arguments},
    ]
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "12"}]}
    as_messages = read(
        Messages,
        system=texts,
        messages=[HI, {"role": "assistant", "content": blocks}, result],
        tools=[{"name": "now", "input_schema": schema}],
        tool_choice={"type": "any"},
    )
    assert as_chat.prompt == as_responses.prompt == as_messages.prompt
    assert as_chat.prompt.messages[2].calls[0].arguments == arguments and as_chat.prompt.schemas == {"now": schema}


def test_every_sampling_field_reaches_the_sampler(model):
    fields = {"temperature": 0.1, "top_k": 2, "top_p": 0.3, "min_p": 0.4, "seed": 5}
    fields |= {"presence_penalty": 0.6, "frequency_penalty": 0.7, "repeat_penalty": 0.8}
    request = read(Completions, **fields | {"prompt": "a"})
    assert question_of(model, request).sampling == Sampling(**fields)


def test_biases_may_name_tokens_or_texts_and_may_ban(model):
    fields = {"prompt": [5.0, 6], "logit_bias": [[7, False], ["a", 2], [A, 1]], "ignore_eos": True, "seed": 2**32 - 1}
    question = question_of(model, read(Completions, **fields))
    assert question.prompt == [5, 6]
    assert question.sampling.biases == {7: -math.inf, A: 3, END: -math.inf}
    assert question.sampling.seed is None


def test_too_much_biased_text_is_refused(model):
    fields = {"prompt": "a", "logit_bias": [["a" * 1000, 1]] * 101}
    with pytest.raises(InputError, match="100,000 characters"):
        question_of(model, read(Completions, **fields))
