"""Whatever stands in any place of a request, it is answered or refused, and the server does not fail."""

import copy
import random

import pytest

SCHEMA = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/a"}},
    "required": ["a"],
    "$defs": {"a": {"enum": [1]}},
}
FUNCTION = {"name": "f", "description": "", "parameters": SCHEMA, "strict": True}
HI = {"role": "user", "content": "Hi"}
SHARED = {"stop": ["a"], "seed": 1, "top_k": 3, "temperature": 1, "logit_bias": [[5, 1]], "repeat_last_n": 2}
SHARED |= {"repeat_penalty": 1.1, "reasoning": {"effort": "low", "max_tokens": 1}, "chat_template_kwargs": {"a": 1}}
BODIES = {
    "/v1/completions": {"prompt": [5], "n": 2, "logprobs": 1, "json_schema": SCHEMA},
    "/v1/chat/completions": {
        "messages": [
            {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "a"}]},
        ],
        "tools": [{"function": FUNCTION}],
        "tool_choice": {"function": {"name": "f"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
        "top_logprobs": 2,
    },
    "/v1/responses": {
        "input": [HI, {"type": "function_call", "name": "f", "arguments": "{}"}, {"type": "function_call_output"}],
        "tools": [{"type": "namespace", "name": "n", "tools": [FUNCTION]}],
        "text": {"format": {"type": "json_object"}},
        "metadata": {},
    },
    "/v1/messages": {
        "system": [{"type": "text", "text": "a"}],
        "messages": [HI, {"role": "assistant", "content": [{"type": "tool_use", "name": "f", "input": {}}]}],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
        "thinking": {"type": "enabled", "budget_tokens": 1},
    },
    "/tokenize": {"content": "a", "with_pieces": True, "add_special": True},
    "/detokenize": {"tokens": [5]},
}
JUNK = [None, True, False, 0, -2, 10**30, 1e308, 0.5, "", '"\\\n/€', "\ud800", "#", [], [[]], [None, 1], {}, {"": {}}]
TRIES = 40


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places_in(item)


@pytest.mark.parametrize("path", BODIES)
def test_junk_in_any_place(server, path):
    valid = BODIES[path] | SHARED
    assert server.ask(path, valid | {"max_tokens": 2})[0] == 200
    chance = random.Random(path)
    for _ in range(TRIES):
        body = copy.deepcopy(valid)
        holder, key = chance.choice(list(places_in(body)))
        holder[key] = chance.choice(JUNK)
        status, reply = server.ask(path, body | {"max_tokens": 2})
        assert status in (200, 400), (key, holder[key], reply)
