"""/v1/responses, through OpenAI's client."""

import json

import openai
import pydantic
import pytest

from support.stand_in import call

CITY = {"type": "object", "properties": {"city": {"const": "Oslo"}}, "required": ["city"]}
LOOK = {"type": "function", "name": "look", "parameters": CITY, "strict": False}


class Verdict(pydantic.BaseModel):
    guilty: bool


def respond(gpt, stream=False, **fields):
    fields = {"model": "any", "input": "Hi"} | fields
    if not stream:
        return gpt.responses.create(**fields)
    events = list(gpt.responses.create(**fields, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    assert events[-1].type == f"response.{response.status}"
    assert [event.item for event in events if event.type == "response.output_item.done"] == response.output
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == response.output_text
    return response


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_with_reasoning_a_call_and_its_result(server, gpt, stream):
    server.script = "<think>Hm</think>Let me see." + call("look", city="Oslo")
    first = respond(gpt, stream, instructions="Be brief.", tools=[LOOK])
    reasoning, message, called = first.output
    assert (reasoning.content[0].text, message.content[0].text, first.status) == ("Hm", "Let me see.", "completed")
    assert (called.name, json.loads(called.arguments)) == ("look", {"city": "Oslo"})

    server.script = "It rains."
    result = {"type": "function_call_output", "call_id": called.call_id, "output": "Rain"}
    items = [{"role": "user", "content": "Hi"}, *first.output, result]
    second = respond(gpt, stream, instructions="Be brief.", input=items, tools=[LOOK])
    assert second.output_text == "It rains."
    assert server.prompts[1] == server.prompts[0] + (
        '<think>Hm</think>Let me see.<tool_call>{"name": "look", "arguments": {"city": "Oslo"}}</tool_call></s>'
        "<|start|>tool: Rain</s><|start|>assistant: "
    )
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens
    counted = gpt.responses.input_tokens.count(model="any", instructions="Be brief.", input=items, tools=[LOOK])
    assert counted.input_tokens == second.usage.input_tokens


def test_the_clients_own_accumulator_follows_the_stream(server, gpt):
    server.script = "<think>Hm</think>No"
    with gpt.responses.stream(model="any", input="Hi", text_format=Verdict) as events:
        assert isinstance(events.get_final_response().output_parsed, Verdict)


def test_a_tool_in_a_namespace_can_be_forced_and_its_call_sent_back(server, gpt):
    tools = [{"type": "namespace", "name": "maps", "description": "", "tools": [LOOK]}]
    server.script = "<think></think>No."
    (called,) = respond(gpt, tools=tools, tool_choice="required", parallel_tool_calls=False).output
    assert (called.namespace, called.name, json.loads(called.arguments)) == ("maps", "look", {"city": "Oslo"})
    respond(gpt, tools=tools, input=[called, {"type": "function_call_output", "call_id": called.call_id, "output": ""}])
    assert server.prompts[1].count('"name": "maps__look"') == 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_answer_is_incomplete_and_can_be_continued(server, gpt, stream):
    server.script = "abcdef"
    cut = respond(gpt, stream, max_output_tokens=3, top_logprobs=1, reasoning={"effort": "none"})
    assert (cut.output_text, cut.status, cut.incomplete_details.reason) == ("abc", "incomplete", "max_output_tokens")
    assert [entry.token for entry in cut.output[0].content[0].logprobs] == list("abc")
    respond(gpt, input=[{"role": "user", "content": "Hi"}, *cut.output])
    assert server.prompts[0].endswith("<think></think>") and server.prompts[1].endswith("assistant: abc")


def test_a_full_context_fails_a_stream_as_codex_expects(server, gpt):
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        respond(gpt, input="a" * 1000)
    with server.send("/v1/responses", {"input": "a" * 1000, "stream": True}) as connection:
        failed = json.loads(connection.getresponse().read().rpartition(b"data: ")[2])
    assert (failed["type"], failed["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"background": True}, "background"),
        ({"text": {"verbosity": "low"}}, "text.verbosity"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "item_reference"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input_image"),
        ({"tools": [LOOK], "tool_choice": {"type": "function", "name": "leap"}}, "leap"),
        ({"text": {"format": {"type": "json_schema", "schema": {"uniqueItems": True}}}}, "text.format"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(gpt, fields, named):
    with pytest.raises(openai.BadRequestError, match=named):
        respond(gpt, **fields)


def test_what_cannot_change_the_answer_is_ignored(server, gpt):
    server.script = "Yes"
    idle = {"store": True, "previous_response_id": None, "include": ["reasoning.encrypted_content"], "user": "me"}
    idle |= {"reasoning": {"summary": "auto"}, "tools": [{"type": "web_search", "external_web_access": False}]}
    assert respond(gpt, **idle).output_text == respond(gpt).output_text
    assert server.prompts[0] == server.prompts[1]
