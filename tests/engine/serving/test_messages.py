"""/v1/messages, through Anthropic's client."""

import json
import re

import anthropic
import pytest

from rigtune.engine.serving.protocols.exchange import ServedModel
from rigtune.engine.serving.protocols.messages import Messages
from rigtune.engine.serving.queueing.outputs import Piece
from rigtune.engine.text.formats import ToolCall
from support.stand_in import call

HI = [{"role": "user", "content": "Hi"}]
CITY = {"type": "object", "properties": {"city": {"const": "Oslo"}}, "required": ["city"]}
LOOK = {"name": "look", "input_schema": CITY}


def message(claude, stream=False, **fields):
    fields = {"model": "any", "max_tokens": 500, "messages": HI} | fields
    if not stream:
        return claude.messages.create(**fields)
    with claude.messages.stream(**fields) as events:
        return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_with_thinking_a_call_and_its_result(server, claude, stream):
    fields = {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "tools": [LOOK],
    }
    server.script = "<think>Hm</think>Let me see." + call("look", city=None)
    first = message(claude, stream, **fields)
    thinking, text, called = first.content
    assert (thinking.thinking, text.text, first.stop_reason) == ("Hm", "Let me see.", "tool_use")
    assert (called.name, called.input) == ("look", {"city": None})

    server.script = "It rains. STOP here"
    result = {"type": "tool_result", "tool_use_id": called.id, "content": [{"type": "text", "text": "Rain"}]}
    turns = [*HI, {"role": "assistant", "content": first.content}]
    turns.append({"role": "user", "content": [result | {"is_error": True}, {"type": "text", "text": "Well?"}]})
    second = message(claude, stream, **fields, messages=turns, stop_sequences=["STOP"])
    assert (second.content[0].text, second.stop_reason, second.stop_sequence) == ("It rains. ", "stop_sequence", "STOP")
    assert server.prompts[1] == server.prompts[0] + (
        '<think>Hm</think>Let me see.<tool_call>{"name": "look", "arguments": {"city": null}}</tool_call></s>'
        "<|start|>tool: Error: Rain</s><|start|>user: Well?</s><|start|>assistant: "
    )
    counted = claude.messages.count_tokens(model="any", **fields, messages=turns).input_tokens
    assert counted == second.usage.input_tokens + second.usage.cache_read_input_tokens
    assert counted == len(server.questions[1].prompt) and second.usage.cache_read_input_tokens > counted / 2


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "look"}])
def test_a_call_can_be_forced(server, claude, choice):
    server.script = "<think></think>No."
    (called,) = message(claude, tools=[LOOK], tool_choice=choice | {"disable_parallel_tool_use": True}).content
    assert (called.name, called.input) == ("look", {"city": "Oslo"})


def test_an_answer_can_be_held_to_a_schema_or_begun(server, claude):
    schema = CITY | {"additionalProperties": False}
    shaped = message(
        claude, output_config={"format": {"type": "json_schema", "schema": schema}}, thinking={"type": "disabled"}
    )
    assert json.loads(shaped.content[0].text) == {"city": "Oslo"}
    server.script = " there"
    begun = message(claude, messages=[*HI, {"role": "assistant", "content": "Hello"}], max_tokens=3)
    assert (begun.content[0].text, begun.stop_reason) == (" th", "max_tokens")
    assert server.prompts[0].endswith("<think></think>") and server.prompts[1].endswith("assistant: Hello")


@pytest.mark.parametrize(("arguments", "given"), [('{"a": ', '{"a": '), ("[1]", [1])])
def test_arguments_that_are_no_object_still_make_a_valid_block(arguments, given):
    exchange = Messages({"messages": HI}, ServedModel("m", None))
    _, delta, _ = (
        json.loads(event.partition(b"data: ")[2]) for event in exchange.add(Piece(0, ToolCall("f", arguments)))
    )
    assert json.loads(delta["delta"]["partial_json"]) == exchange.whole()["content"][0]["input"] == {"arguments": given}


def test_thinking_ends_at_its_budget(server, claude):
    server.script = "<think>123456789"
    thinking, text = message(claude, thinking={"type": "enabled", "budget_tokens": 5}).content
    assert (thinking.thinking, text.text) == ("1234", "6789")
    server.script = "<think>1</think>23456789"
    assert message(claude, thinking={"type": "enabled", "budget_tokens": 5}).content[1].text == "23456789"


def test_a_header_that_changes_with_each_request_is_kept_from_the_prompt(server, claude):
    header = {"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1.0.a; cc_entrypoint=cli; cch=a5145;"}
    message(claude, system=[header, {"type": "text", "text": "Be brief."}], max_tokens=1)
    assert server.prompts[0].startswith("<s><|start|>system: Be brief.</s>")


def test_a_full_context_says_so_before_and_during_an_answer(server, claude):
    long = [{"role": "user", "content": "a" * 1500}]
    with pytest.raises(anthropic.BadRequestError) as raised:
        message(claude, messages=long)
    sizes = re.match(r"prompt is too long: (\d+) tokens > (\d+) maximum", raised.value.body["error"]["message"])
    assert sizes.groups() == (str(claude.messages.count_tokens(model="any", messages=long).input_tokens), "1000")
    server.script = "b" * 100
    filled = message(claude, messages=[{"role": "user", "content": "a" * 950}])
    assert filled.stop_reason == "model_context_window_exceeded"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"messages": [{"role": "user", "content": [{"type": "image", "source": {}}]}]}, "image"),
        ({"messages": []}, "messages"),
        ({"extra_body": {"mcp_servers": [{"name": "a"}]}}, "mcp_servers"),
        ({"extra_body": {"context_management": {"edits": [{"type": "clear_tool_uses"}]}}}, "context_management"),
        ({"extra_body": {"mirostat": 2}}, "mirostat"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_in_anthropics_form(claude, fields, named):
    with pytest.raises(anthropic.BadRequestError) as raised:
        message(claude, **fields)
    body = raised.value.body
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert named in body["error"]["message"]
