"""Writes grammars in llguidance's dialect of Lark. They describe printed text, so a markup token is its bytes."""

import json
from collections.abc import Iterable

from rigtune.engine.text.formats.base.arguments import (
    PYTHON_CONSTANTS,
    constants_of,
    listed,
    properties_of,
    resolved,
    types_of,
)
from rigtune.engine.text.formats.base.parts import Schema

SPACE = r"/[ \n]{1,4}/?"  # bounded, or a model that wants to say something else writes it without end
_SPACING = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_DEFINITIONS = ("$defs", "definitions")
_COMPOSITIONS = ("$ref", "anyOf", "oneOf", "allOf")


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def either(choices: Iterable[str]) -> str:
    return f"({' | '.join(choices)})"


class Rules:
    """Collects a grammar's rules. Each method returns an expression for use in others."""

    def __init__(self) -> None:
        self._rules: dict[str, str] = {}

    def lark(self, start: str) -> str:
        return "\n".join([f"start: {start}", *(name + rule for name, rule in self._rules.items())]) + "\n"

    def reserve(self) -> str:
        """Return the name of a rule that is defined later, so that it can refer to itself."""
        name = f"rule_{len(self._rules)}"
        self._rules[name] = ""
        return name

    def define(self, name: str, body: str, options: str = "") -> str:
        self._rules[name] = f"{options}: {body}"
        return name

    def add(self, body: str, options: str = "") -> str:
        return self.define(self.reserve(), body, options)

    def until(self, closer: str) -> str:
        """Any text, and then `closer`."""
        return self.add(f"/(?s:.*)/ {literal(closer)}", "[lazy]")

    def json(self, schema: Schema, lenient: bool = False) -> str:
        """If lenient, a keyword that llguidance cannot enforce is passed over, not refused."""
        return self.add("%json " + json.dumps(schema | {"x-guidance": _SPACING | {"lenient": lenient}}))

    def json_value(self, schema: Schema, tool: Schema) -> str:
        """A part of a tool's arguments, which may refer to the tool's definitions."""
        return self.json({key: tool[key] for key in _DEFINITIONS if key in tool} | schema, lenient=True)

    def json_arguments(self, tool: Schema) -> str:
        defaults: Schema = {"type": "object"}
        if not any(key in tool for key in _COMPOSITIONS):
            defaults["additionalProperties"] = False  # a tool has no use for invented arguments
        return self.json(defaults | tool, lenient=True)

    def bare_value(self, schema: Schema, tool: Schema, closer: str) -> str:
        """A string as it is, or anything else as JSON, and then `closer`."""
        constants = constants_of(resolved(schema, tool))
        types = types_of(schema, tool)
        if constants and all(isinstance(value, str) for value in constants):
            return either(literal(value + closer) for value in constants)
        if "string" in types or not (types or constants):
            return self.until(closer)
        spellings = [self.json_value(schema, tool)]
        for python, in_json in PYTHON_CONSTANTS.items():
            kind = "null" if in_json == "null" else "boolean"
            if kind in types and not constants:
                spellings.append(literal(python))
        return f"{either(spellings)} {literal(closer)}"


def parameters_of(schema: Schema, tool: Schema) -> list[tuple[str, Schema, bool]]:
    """Return each one's name and schema, and whether it is required."""
    required = listed(resolved(schema, tool), "required")
    return [(name, resolved(one, tool), name in required) for name, one in properties_of(schema, tool).items()]


def bare_arguments(rules: Rules, tool: Schema, opener: str, closer: str) -> str:
    """An element for each parameter, in the schema's order. In `opener`, {name} stands for its name."""
    expressions = []
    for name, schema, is_required in parameters_of(tool, tool):
        element = f"{literal(opener.format(name=name))} {rules.bare_value(schema, tool, closer)}"
        expressions.append(element if is_required else f"({element})?")
    return " ".join(expressions)
