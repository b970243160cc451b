"""Each family's format, on samples written for these tests."""

import random
from dataclasses import dataclass

import jsonschema
import pytest
from gguf.constants import TokenType

from rigtune.engine.model.file import open_model
from rigtune.engine.text.formats import FORMATS, format_of
from rigtune.engine.text.tokenizer import load_tokenizer
from support.formats import SCHEMAS, accepts, matcher_of, read, read_however_cut
from support.models import Model, sentencepiece_vocabulary


@dataclass(frozen=True)
class Sample:
    name: str
    call: str  # of look, for CITY and 2 days
    tokens: str  # those that are control tokens in the family's vocabulary
    thought: str = "<think>Hm.</think>"
    content_header: str = ""

    @property
    def template(self):
        kind = next(kind for kind in FORMATS if kind.__name__ == self.name)
        return " ".join(kind.signs) + self.thought

    @property
    def format(self):
        return format_of(self.template)


JSON = '{"city": "CITY", "days": 2}'
SAMPLES = [
    Sample(
        "QwenJson", f'<tool_call>\n{{"name": "look", "arguments": {JSON}}}\n</tool_call>', "<tool_call> </tool_call>"
    ),
    Sample(
        "QwenXml",
        "<tool_call>\n<function=look>\n<parameter=city>\nCITY\n</parameter>\n<parameter=days>\n2\n</parameter>\n"
        "</function>\n</tool_call>",
        "<tool_call> </tool_call> <think> </think>",
    ),
    Sample(
        "GptOss",
        f"<|channel|>commentary to=functions.look <|constrain|>json<|message|>{JSON}",
        "<|channel|> <|constrain|> <|message|> <|end|> <|start|>",
        thought="<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant",
        content_header="<|channel|>final<|message|>",
    ),
    Sample(
        "Glm",
        "<tool_call>look\n<arg_key>city</arg_key>\n<arg_value>CITY</arg_value>\n"
        "<arg_key>days</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
        "<tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>",
    ),
    Sample(
        "DeepSeekR1",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>look\n```json\n{JSON}\n```"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        "<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜> <｜tool▁call▁end｜> <｜tool▁calls▁end｜>",
    ),
    Sample(
        "DeepSeekV31",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>look<｜tool▁sep｜>{JSON}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        "<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜> <｜tool▁call▁end｜> <｜tool▁calls▁end｜>",
    ),
    Sample(
        "DeepSeekV32",
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="look">\n'
        '<｜DSML｜parameter name="city" string="true">CITY</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="days" string="false">2</｜DSML｜parameter>\n'
        "</｜DSML｜invoke>\n</｜DSML｜function_calls>",
        "｜DSML｜",
    ),
    Sample(
        "Kimi",
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.look:7<|tool_call_argument_begin|>{JSON}"
        "<|tool_call_end|><|tool_calls_section_end|>",
        "<|tool_calls_section_begin|> <|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|>",
    ),
    Sample(
        "MiniMax",
        '<minimax:tool_call>\n<invoke name="look">\n<parameter name="city">CITY</parameter>\n'
        '<parameter name="days">2</parameter>\n</invoke>\n</minimax:tool_call>',
        "<minimax:tool_call> </minimax:tool_call>",
    ),
    Sample(
        "Gemma",
        '<|tool_call>call:look{city:<|"|>CITY<|"|>,days:2}<tool_call|>',
        '<|tool_call> <tool_call|> <|"|> <|channel> <channel|>',
        thought="<|channel>thought\nHm.<channel|>",
    ),
    Sample("Llama", f'<|python_tag|>{{"name": "look", "parameters": {JSON}}}', "<|python_tag|>"),
    Sample(
        "Mistral",
        f"[TOOL_CALLS]look[CALL_ID]a1B2c3D4e[ARGS]{JSON}",
        "[TOOL_CALLS] [CALL_ID] [ARGS] [THINK] [/THINK]",
        thought="[THINK]Hm.[/THINK]",
    ),
    Sample(
        "MistralList", f'[TOOL_CALLS] [{{"name": "look", "arguments": {JSON}}}]', "[TOOL_CALLS]", "[THINK]Hm.[/THINK]"
    ),
    Sample("Granite", f'<|tool_call|>[{{"name": "look", "arguments": {JSON}}}]', "<|tool_call|>"),
]
each_family = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)


def test_every_format_has_a_sample_and_is_chosen_by_its_signs():
    assert {type(sample.format) for sample in SAMPLES} == set(FORMATS)
    assert not format_of("{{ messages }}").calls_tools


@each_family
def test_reasoning_and_then_a_call(sample):
    answer = sample.thought + sample.call.replace("CITY", "Köln")
    assert read_however_cut(sample.format, "", answer) == ("Hm.", "", [("look", {"city": "Köln", "days": 2})])
    assert accepts(sample.format.grammar("", SCHEMAS), answer)
    assert not accepts(sample.format.grammar("", {"now": {}}), answer)
    assert not accepts(sample.format.grammar("", SCHEMAS), sample.thought + sample.content_header + "No.")


@each_family
def test_a_schema_holds_only_after_the_reasoning(sample):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
    grammar = sample.format.grammar("", schema=schema)
    for start in (sample.thought + sample.content_header, sample.content_header):
        assert accepts(grammar, start + '{"a": 1}')
        assert not accepts(grammar, start + '{"a": "1"}')
        assert read(sample.format.reader("", SCHEMAS), start + '{"a": 1}')[1:] == ('{"a": 1}', [])
    assert not accepts(grammar, sample.call)
    assert accepts(sample.format.grammar("", SCHEMAS, schema), sample.call)


@each_family
def test_an_argument_may_quote_the_markup(sample):
    tags = sample.format.tags
    city = f"a {tags.call} {tags.call_end} {tags.thought_end} <|end|> b"
    assert read_however_cut(sample.format, "", sample.call.replace("CITY", city))[2] == [
        ("look", {"city": city, "days": 2})
    ]


@pytest.mark.parametrize("sample", [one for one in SAMPLES if one.name != "GptOss"], ids=lambda sample: sample.name)
def test_a_call_that_is_cut_short_is_text(sample):
    _, content, calls = read_however_cut(sample.format, "", sample.call.partition("days")[0])
    assert "CITY" in content
    assert not calls


@each_family
def test_the_formats_control_tokens_reach_the_reader(sample, tmp_path):
    pieces = [*sample.tokens.split(), "<|other|>"]
    metadata = sentencepiece_vocabulary(["▁", *pieces])
    metadata["tokenizer.ggml.token_type"][-len(pieces) :] = [TokenType.CONTROL.value] * len(pieces)
    metadata |= {"tokenizer.chat_template": sample.template, "tokenizer.ggml.add_space_prefix": False}
    tokenizer = load_tokenizer(open_model(Model("llama", metadata).write(tmp_path / "v.gguf")))
    answer = sample.thought + sample.call
    tokens = tokenizer.encode(answer + "<|other|>")
    assert b"".join(map(tokenizer.bytes_of, tokens)).decode() == answer
    assert not tokenizer.end_tokens.intersection(tokens)


ENDS_OF_FREE_TEXT = [
    *['"', "</think>", "[/THINK]", "<channel|>", "<|end|>", '<|"|>'],
    *["\n</parameter>\n", "</arg_value>\n", "</｜DSML｜parameter>\n"],
]


def wander(lark, chance):
    """Write any answer that a grammar allows."""
    matcher = matcher_of(lark)
    data = b""
    while not matcher.is_accepting():
        allowed = [byte for byte, bias in enumerate(matcher.compute_logit_bias()[:256]) if bias]
        if data[-1:].isdigit() and len(allowed) > 2:  # an exponent may pass what a float holds
            allowed = [byte for byte in allowed if byte not in b"eE"]
        step = bytes([chance.choice(allowed)])
        if len(allowed) > 100:
            step = chance.choice(ENDS_OF_FREE_TEXT).encode()
        step = step[: matcher.validate_tokens(list(step))]
        assert matcher.consume_tokens(list(step))
        data += step
    return data.decode()


@each_family
def test_whatever_a_grammar_allows_is_read_as_a_valid_call(sample):
    chance = random.Random(1)
    lark = sample.format.grammar("", SCHEMAS)
    for _ in range(12):
        answer = wander(lark, chance)
        _, content, calls = read(sample.format.reader("", SCHEMAS), [answer])
        assert calls and not content, answer
        for name, arguments in calls:
            jsonschema.validate(arguments, SCHEMAS[name])


@each_family
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"properties": {'a"{b}': True, "c": {}, "d": {"enum": [1, None, "x"]}, "e": {"type": "object"}}},
        {"properties": {"a": {"type": "string", "format": "novel"}, "b": {"type": "array", "uniqueItems": True}}},
        {"properties": {"a": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "array", "items": {"$ref": "#/$defs/n"}}}},
    ],
    ids=["empty", "loose", "unenforced", "recursive"],
)
def test_an_unusual_schema_can_still_be_forced(sample, parameters):
    assert not matcher_of(sample.format.grammar("", {"f": parameters})).is_accepting()


@pytest.mark.parametrize(
    ("name", "prompt", "answer", "expected"),
    [
        ("QwenXml", "<think>\n", "Hm.\nCALL", ("Hm.", "", 1)),
        ("Kimi", "", "<think>Hm.CALL", ("Hm.", "", 1)),
        ("QwenXml", "<think>\n", "Use <tool_call> later.</think>No", ("Use <tool_call> later.", "No", 0)),
        ("Glm", "<think>", "Say <tool_call>now</tool_call></think>No", ("Say <tool_call>now</tool_call>", "No", 0)),
        ("MiniMax", "", "Wait.\nCALL\nCALL", ("", "Wait.", 2)),
        ("Mistral", "", "Wait.CALLCALL Done.", ("", "Wait.Done.", 2)),
        ("Granite", "", "<think>Hm.</think><response>Yes</response>", ("Hm.", "Yes", 0)),
        ("Granite", "", '<tool_call>[{"arguments": {}, "name": "now"}]', ("", "", 1)),
        ("Granite", "", '<tool_call>[{"arguments": {}}]', ("", '<tool_call>[{"arguments": {}}]', 0)),
        ("Llama", "", '{"name": "now"}; {"type": "function", "name": "now", "parameters": {}}', ("", "", 2)),
        ("Llama", "", '{"name": "Ada"}', ("", '{"name": "Ada"}', 0)),
        ("Llama", "", 'Send {"name": "now"}', ("", 'Send {"name": "now"}', 0)),
    ],
)
def test_what_models_write_beside_the_plain_form(name, prompt, answer, expected):
    (sample,) = (one for one in SAMPLES if one.name == name)
    head, *tails = answer.split("CALL")
    reasoning, content, calls = read_however_cut(sample.format, prompt, sample.call.join([head, *tails]))
    assert (reasoning, content, len(calls)) == expected


def test_granite_need_not_name_its_only_tool():
    reader = SAMPLES[-1].format.reader("", {"look": SCHEMAS["look"]})
    assert read(reader, ['<tool_call>[{"arguments": {"city": "Oslo"}}]']) == ("", "", [("look", {"city": "Oslo"})])
