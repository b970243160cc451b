import json

import pytest

from rigtune.engine.text.formats import format_of
from rigtune.engine.text.markers import MarkerScanner
from support.formats import read

TOOLS = {"look": {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}, "hot": {"type": "boolean"}}}}
JSON_CALL = '<tool_call>\n{"name": "look", "arguments": {"city": "Köln"}}\n</tool_call>'
XML_CALL = (
    "<tool_call>\n<function=look>\n<parameter=city>\n12\n</parameter>\n<parameter=days>\n12\n</parameter>\n"
    "<parameter=hot>\nTrue\n</parameter>\n</function>\n</tool_call>"
)
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"


def qwen(prompt, tools):
    return format_of("<tool_call>").reader(prompt, tools)


def harmony():
    return format_of("<|channel|>").reader("", TOOLS)


@pytest.mark.parametrize(
    ("prompt", "text", "expected"),
    [
        ("", " a < b \n", ("", " a < b \n", [])),
        ("", "<think>\nHm.\n\nSo.\n</think>\n\nYes", ("Hm.\n\nSo.", "Yes", [])),
        ("assistant\n<think>\n", "Hm.</think>Yes", ("Hm.", "Yes", [])),
        ("<think>\n\n</think>\n\n", "Use <think> tags", ("", "Use <think> tags", [])),
        ("", "<think>cut sho", ("cut sho", "", [])),
        ("", f"Wait.\n{JSON_CALL}\n{JSON_CALL}", ("", "Wait.", [("look", {"city": "Köln"})] * 2)),
        ("<think>", f"Hm.</think>\n{XML_CALL}", ("Hm.", "", [("look", {"city": "12", "days": 12, "hot": True})])),
        ("", "<tool_call>{oops</tool_call>", ("", "<tool_call>{oops</tool_call>", [])),
        ("", '<tool_call>{"na', ("", '<tool_call>{"na', [])),
        ("", '<tool_call>{"name": "look", "arguments": null}</tool_call>', ("", "", [("look", {})])),
        (None, f"{ANALYSIS}<|channel|>final<|message|>Yes", ("Hm.", "Yes", [])),
        (
            None,
            f'{ANALYSIS}<|channel|>commentary to=functions.look <|constrain|>json<|message|>{{"days": 1}}',
            ("Hm.", "", [("look", {"days": 1})]),
        ),
        (None, "No header", ("", "No header", [])),
        (None, " to=functions.look<|channel|>commentary json<|message|>{}", ("", "", [("look", {})])),
    ],
)
def test_an_answer_is_read_the_same_however_it_is_cut(prompt, text, expected):
    for size in (1, 2, 3, 7, len(text)):
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        assert read(harmony() if prompt is None else qwen(prompt, TOOLS), pieces) == expected


@pytest.mark.parametrize("value", ["[" * 101 + "]" * 101, "[" * 990 + "]" * 990, "[" * 10**5], ids=len)
def test_arguments_nested_too_deep_stay_text(value):
    for arguments in (value, json.dumps(value)):
        call = f'<tool_call>{{"name": "look", "arguments": {arguments}}}</tool_call>'
        assert read(qwen("", TOOLS), [call]) == ("", call, [])
    call = f"<tool_call><function=look><parameter=days>{value}</parameter></function></tool_call>"
    assert read(qwen("", TOOLS), [call]) == ("", "", [("look", {"days": value})])
    assert read(harmony(), [f" to=functions.look<|message|>{value}"]) == ("", value, [])


@pytest.mark.parametrize("value", ["NaN", "1e999", r'"\ud800"'])
def test_a_value_that_cannot_be_sent_as_json_stays_text(value):
    call = f"<tool_call><function=look><parameter=days>{value}</parameter></function></tool_call>"
    assert read(qwen("", TOOLS), [call]) == ("", "", [("look", {"days": value})])


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": ["string", "null"]}, "12"),
        ({"anyOf": [{"type": "null"}, {"type": "string"}]}, "12"),
        ({"anyOf": [{"type": "null"}, {"type": "integer"}]}, 12),
        ({"enum": ["12", "13"]}, "12"),
        ({"$ref": "#/$defs/name"}, "12"),
        ({"$ref": "#/$defs/loop"}, 12),
    ],
)
def test_a_parameter_that_may_be_a_string_stays_one(schema, value):
    definitions = {"name": {"type": "string"}, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}]}}
    tool = {"properties": {"a": schema}, "$defs": definitions}
    call = "<tool_call><function=f><parameter=a>12</parameter></function></tool_call>"
    assert read(qwen("", {"f": tool}), [call]) == ("", "", [("f", {"a": value})])


def test_without_tools_a_call_is_text():
    assert read(qwen("", {}), [JSON_CALL]) == ("", JSON_CALL, [])


def test_only_text_that_may_start_a_marker_is_held_back():
    scanner = MarkerScanner()
    taken = []
    for piece in ("aS", "TS", "TOP!"):
        scanner.feed(piece)
        taken.append(scanner.take(["STOP", "!"], final=False))
    assert taken == [("a", None), ("ST", None), ("", "STOP")]
