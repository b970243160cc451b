"""Tools, and ways to read and check an answer, for the tests of each family's format."""

import codecs
import json
from functools import cache

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from rigtune.engine.text.formats import ToolCall

SCHEMAS = {
    "look": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Its name"},
            "days": {"type": "integer", "description": "How many"},
            "hot": {"type": "boolean", "description": "Whether to warn"},
            "unit": {"type": "string", "enum": ["C", "F"], "description": "Of temperature"},
        },
        "required": ["city"],
    },
    "look_up.v2-b": {
        "type": "object",
        "properties": {
            "edits": {"type": "array", "items": {"$ref": "#/$defs/edit"}, "description": "In order"},
            "text": {"type": "string", "description": "Source code"},
        },
        "required": ["edits", "text"],
        "$defs": {
            "edit": {
                "type": "object",
                "properties": {"line": {"type": "number"}, "with": {"type": ["string", "null"]}},
                "required": ["line"],
            }
        },
    },
    "now": {"type": "object", "properties": {}},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Does it", "parameters": schema}}
    for name, schema in SCHEMAS.items()
]


def read(reader, pieces):
    """Return the reasoning, the content, and the calls as pairs of a name and arguments."""
    words = {"reasoning_content": "", "content": ""}
    calls = []
    for part in [part for piece in pieces for part in reader.feed(piece, False)] + list(reader.feed("", True)):
        if isinstance(part, ToolCall):
            calls.append((part.name, json.loads(part.arguments)))
        else:
            words[part.kind] += part.text
    return words["reasoning_content"], words["content"], calls


def read_however_cut(chat_format, prompt, text, schemas=SCHEMAS):
    """Read an answer whole, a byte at a time, and cut in two at every byte. All must agree."""
    whole = read(chat_format.reader(prompt, schemas), [text])
    data = text.encode()
    cuts = [[data[:at], data[at:]] for at in range(len(data))] + [[bytes([byte]) for byte in data]]
    for pieces in cuts:
        assert read(chat_format.reader(prompt, schemas), codecs.iterdecode(pieces, "utf-8")) == whole, pieces
    return whole


class _Bytes:
    tokens = [bytes([byte]) for byte in range(256)] + [b"\xff<end>"]
    bos_token_id = None
    eos_token_id = 256

    def __call__(self, data):
        return list(data)


@cache
def _byte_tokenizer():
    return LLTokenizer(TokenizerWrapper(_Bytes()))


def matcher_of(lark):
    """Its tokens are bytes, and 256 ends the answer."""
    matcher = LLMatcher(_byte_tokenizer(), LLMatcher.grammar_from_lark(lark), log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def accepts(lark, text):
    matcher = matcher_of(lark)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()
