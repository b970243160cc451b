"""What each family's template is given, seen through a template that prints it."""

import copy
import json

import pytest

from rigtune.engine.model.file import open_model
from rigtune.engine.text.chat import TEMPLATE_KEY, ChatTemplate
from rigtune.engine.text.template_sandbox import Sandbox
from rigtune.engine.text.tokenizer import load_tokenizer
from support.formats import TOOLS
from support.models import Model, sentencepiece_vocabulary


def call(id_, name, arguments):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


CONVERSATION = [
    {"role": "system", "content": "One."},
    {"role": "developer", "content": "Two."},
    {"role": "user", "content": "Go.", "name": None},
    {
        "role": "assistant",
        "content": "Wait.",
        "reasoning_content": "Hm.",
        "tool_calls": [call("x", "look", '{"city": "Oslo"}'), call("y", "now", "")],
    },
    {"role": "tool", "tool_call_id": "y", "content": "Noon."},
    {"role": "tool", "tool_call_id": "x", "content": "Rain."},
    {"role": "system", "content": "Three."},
]


@pytest.fixture(scope="module")
def template_of(tmp_path_factory):
    model = open_model(Model("llama", sentencepiece_vocabulary("a")).write(tmp_path_factory.mktemp("v") / "v.gguf"))

    def make(signs, body):
        model.metadata[TEMPLATE_KEY] = f"{{# {signs} #}}{body}"
        return ChatTemplate(model, load_tokenizer(model))

    return make


@pytest.fixture
def shaped(template_of):
    def shape(signs, messages=CONVERSATION):
        before = copy.deepcopy(messages)
        printed = template_of(signs, "{{ messages | tojson }}").render(messages, TOOLS)
        assert messages == before
        return json.loads(printed)

    return shape


def roles(messages):
    return " ".join(message["role"] for message in messages)


def test_arguments_become_objects_and_results_follow_their_calls_order(shaped):
    messages = shaped("<tool_call>")
    assert roles(messages) == "system system user assistant tool tool system"
    assert messages[2] == {"role": "user", "content": "Go."}
    assert [one["function"]["arguments"] for one in messages[3]["tool_calls"]] == [{"city": "Oslo"}, {}]
    assert [message["content"] for message in messages[4:6]] == ["Rain.", "Noon."]


def test_a_models_malformed_arguments_are_shown_to_it(shaped):
    (message,) = shaped("<tool_call>", [{"role": "assistant", "tool_calls": [call("x", "look", '{"ci')]}])
    assert message["content"] == ""
    assert message["tool_calls"][0]["function"]["arguments"] == {"arguments": '{"ci'}


def test_gpt_oss_gets_one_call_a_message_and_one_system_message(shaped):
    messages = shaped("<|channel|>")
    assert roles(messages) == "system user assistant tool assistant tool user"
    assert messages[0]["content"] == "One.\n\nTwo."
    assert (messages[2]["thinking"], messages[2]["content"]) == ("Hm.\n\nWait.", "")
    assert [one["id"] for one in messages[4]["tool_calls"]] == [messages[5]["tool_call_id"]] == ["y"]


@pytest.mark.parametrize(
    ("signs", "ids"),
    [
        ("<|tool_calls_section_begin|>", ["functions.look:0", "functions.now:1"]),
        ("[TOOL_CALLS]", ["call00000", "call00001"]),
    ],
)
def test_calls_get_the_ids_that_a_family_expects(shaped, signs, ids):
    messages = shaped(signs)
    assert [one["id"] for message in messages for one in message.get("tool_calls", [])] == ids
    assert [message["tool_call_id"] for message in messages if message["role"] == "tool"] == ids


def test_mistral_takes_turns_and_has_its_reasoning_in_the_content(shaped):
    messages = shaped("[TOOL_CALLS] [THINK]", [*CONVERSATION, {"role": "user", "content": "Four."}])
    assert roles(messages) == "system user assistant tool tool assistant user"
    assert messages[2]["content"] == "[THINK]Hm.[/THINK]Wait."
    assert messages[-1]["content"] == "Three.\n\nFour."


def test_granite_has_its_calls_in_the_content(shaped):
    messages = shaped("<|start_of_role|> <|tool_call|> 'tool_response'")
    calls = '[{"name": "look", "arguments": {"city": "Oslo"}}, {"name": "now", "arguments": {}}]'
    assert messages[3]["content"] == f"Wait.<|tool_call|>{calls}"
    assert messages[4]["role"] == "tool_response"


def test_deepseek_is_told_of_its_tools_unless_the_template_does_that(shaped):
    assert "### look" in shaped("<｜tool▁calls▁begin｜>")[0]["content"]
    assert shaped("<｜tool▁calls▁begin｜> for tool in tools")[0]["content"] == "One.\n\nTwo."


@pytest.mark.parametrize(
    ("signs", "body", "options", "prompt"),
    [
        ("", "{{ enable_thinking }} {{ thinking }}", {"thinking": False}, "False False"),
        ("", "{{ enable_thinking }} {{ reasoning_effort }}", {"effort": "high"}, " high"),
        ("", "{{ enable_thinking }}", {"thinking": False, "variables": {"thinking": True}}, "True"),
        ("", "ai{{ '<think>\\n' }}", {"thinking": False}, "ai<think>\n</think>\n\n"),
        ("", "ai<think>", {"prefill": "So"}, "ai<think></think>So"),
        ("", "ai<think>", {}, "ai<think>"),
        ("<|tool_calls_section_begin|> <think>", "ai", {"thinking": False}, "ai<think></think>"),
        ("<|channel|>", "{{ reasoning_effort }}", {"effort": "minimal"}, "low"),
        ("<|channel|>", "ai", {"prefill": "So"}, "ai<|channel|>final<|message|>So"),
        (
            "<|channel|>",
            "{{ reasoning_effort }}",
            {"thinking": False},
            "low<|channel|>analysis<|message|><|end|><|start|>assistant",
        ),
    ],
)
def test_reasoning_is_switched_as_a_family_needs(template_of, signs, body, options, prompt):
    assert template_of(signs, body).render(CONVERSATION[:3], **options) == prompt


@pytest.mark.parametrize(("count", "cpu_seconds"), [(1, 3), (1000, 13), (10_000, 20)])
def test_a_long_conversation_is_given_more_time(template_of, monkeypatch, count, cpu_seconds):
    monkeypatch.setattr(Sandbox, "render", lambda self, source, variables, cpu_seconds: cpu_seconds)
    assert template_of("", "").render([{"role": "user", "content": "a"}] * count) == cpu_seconds
