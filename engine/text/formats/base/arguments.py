"""Reads the arguments of a call: JSON, or bare texts that only the tool's schema gives a type."""

import json
import re
from contextlib import suppress
from typing import Any

from rigtune.engine.base.nesting import TooDeepError, decode_json
from rigtune.engine.text.formats.base.parts import Part, Schema, ToolCall, Words

PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}  # as templates print them, and so models do
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+(?P<closed>")?', re.DOTALL)
_MAX_REFERENCES = 16  # within one parameter's type, since they may form a loop


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call_of(name: str, arguments: Any) -> ToolCall:
    """Raises ValueError if they are nested too deep: the call would come back in a request, and have that refused."""
    if arguments is None:
        arguments = {}
    text = arguments if isinstance(arguments, str) else dump(arguments)
    try:
        decode_json(text)
    except TooDeepError:
        raise
    except ValueError:
        pass  # the client tells the model of its mistake
    return ToolCall(name, text)


def call_from_object(value: Any, only_tool: str | None = None) -> ToolCall:
    match value:
        case {"name": str(name), **rest}:
            return call_of(name, rest.get("arguments", rest.get("parameters")))
        case {"arguments": arguments} if only_tool:
            return call_of(only_tool, arguments)
    raise ValueError("a call needs a name")


def split_json(text: str) -> tuple[Any, str]:
    """Return the value that a text starts with, and the rest."""
    text = text.lstrip()
    try:
        _, end = json.JSONDecoder().raw_decode(text)
    except RecursionError as error:
        raise TooDeepError from error
    return decode_json(text[:end]), text[end:].strip()


def calls_from_list(text: str, only_tool: str | None = None) -> list[Part]:
    """Read a JSON list of calls, which nothing closes, and any words after it."""
    value, rest = split_json(text)
    objects = value if isinstance(value, list) else [value]
    calls: list[Part] = [call_from_object(one, only_tool) for one in objects]
    return [*calls, Words("content", rest)] if rest else calls


def ends_in_a_json_string(text: str) -> bool:
    return any(not string["closed"] for string in _JSON_STRING.finditer(text))


def elements(text: str, opener: str, closer: str, start: str) -> list[tuple[str, ...]]:
    """Return the groups of the pattern `opener`, and the body, for each of a run of elements.

    Nothing in a body is escaped, so `closer` ends one only before the next `start`, or at the end of the text.
    """
    element = re.compile(rf"\s*{opener}(.*?){closer}\s*(?={re.escape(start)}|\Z)", re.DOTALL)
    text = text.strip()
    found = []
    at = 0
    while at < len(text):
        match = element.match(text, at)
        if not match:
            raise ValueError("an element is malformed")
        found.append(match.groups())
        at = match.end()
    return found


def typed_arguments(pairs: list[tuple[str, ...]], tool: Schema) -> dict[str, Any]:
    properties = properties_of(tool, tool)
    return {name: _typed(text, types_of(properties.get(name, {"type": "string"}), tool)) for name, text in pairs}


def _typed(text: str, types: set[str]) -> Any:
    """Markup does not quote strings, so only the schema tells 12 from "12"."""
    if "null" in types and text in ("null", "None"):
        return None
    if "string" not in types:
        with suppress(ValueError):
            return decode_json(PYTHON_CONSTANTS.get(text.strip(), text))
    return text


def resolved(schema: Any, root: Schema) -> Schema:
    """Follow references within the tool's own schema. Whatever is no schema allows anything."""
    for _ in range(_MAX_REFERENCES):
        if not isinstance(schema, dict):
            break
        reference = schema.get("$ref")
        if not isinstance(reference, str):
            return schema
        schema = root
        for key in reference.split("/")[1:]:
            schema = schema.get(key) if isinstance(schema, dict) else None
    return {}


def properties_of(schema: Schema, root: Schema) -> dict[str, Any]:
    properties = resolved(schema, root).get("properties")
    return properties if isinstance(properties, dict) else {}


def listed(schema: Schema, *keys: str) -> list[Any]:
    """Return the items of the lists under these keys. A client's schema may hold anything there."""
    return [item for key in keys if isinstance(schema.get(key), list) for item in schema[key]]


def constants_of(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else listed(schema, "enum")


def types_of(schema: Any, root: Schema) -> set[str]:
    """Return the JSON types that a schema names. Of constants, only strings and null are told."""
    types: set[str] = set()
    seen: set[int] = set()
    waiting = [schema]
    while waiting:
        one = resolved(waiting.pop(), root)
        if not one or id(one) in seen:
            continue
        seen.add(id(one))
        waiting += listed(one, "anyOf", "oneOf", "allOf")
        types.update(kind for kind in [one.get("type"), *listed(one, "type")] if isinstance(kind, str))
        types.update("string" for value in constants_of(one) if isinstance(value, str))
        types.update("null" for value in constants_of(one) if value is None)
    return types
