"""Reshapes a conversation for templates that take less than clients send."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from rigtune.engine.base.nesting import decode_json

Message = dict[str, Any]  # as in OpenAI's chat API
Tool = dict[str, Any]


def normalised(messages: Sequence[Message]) -> list[Message]:
    """Return copies in the form that most templates expect, which later steps may change."""
    return [_normalised(message) for message in messages]


def _normalised(original: Message) -> Message:
    # Templates ask whether a key is there, and use the content without asking.
    message = {key: value for key, value in original.items() if value}
    message.setdefault("content", "")
    if message["role"] == "developer":
        message["role"] = "system"
    if "tool_calls" in message:
        message["tool_calls"] = [_normalised_call(call) for call in message["tool_calls"]]
    return message


def _normalised_call(call: dict[str, Any]) -> dict[str, Any]:
    function = {"name": call["function"]["name"], "arguments": as_object(call["function"].get("arguments"))}
    return {"id": call.get("id", ""), "type": "function", "function": function}


def as_object(arguments: Any) -> dict[str, Any]:
    """Clients send arguments as JSON in a string, and templates go through them by key."""
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = decode_json(arguments.strip() or "{}")
    if arguments is None:
        return {}
    if isinstance(arguments, dict):
        return arguments
    return {"arguments": arguments}  # a model wrote them so, and may see its own mistake


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def with_one_system_message(messages: list[Message]) -> list[Message]:
    """Join those at the start. Later ones become the user's, where they are, so that the cache still serves."""
    shaped: list[Message] = []
    for message in messages:
        if message["role"] != "system" or not shaped:
            shaped.append(message)
        elif shaped[-1]["role"] == "system":
            shaped[-1]["content"] = paragraphs(shaped[-1]["content"], message["content"])
        else:
            shaped.append(message | {"role": "user"})
    return shaped


def with_one_call_a_message(messages: list[Message]) -> list[Message]:
    """Turn calls that were made together into a run of messages, each followed by its result."""
    shaped: list[Message] = []
    waiting: list[dict[str, Any]] = []  # calls that go in just before their results
    for message in with_results_in_order(messages):
        if message["role"] != "tool":
            shaped += map(_message_of, waiting)
            waiting = []
        elif waiting and shaped[-1]["role"] == "tool":
            shaped.append(_message_of(waiting.pop(0)))
        if "tool_calls" in message:
            waiting = message["tool_calls"][1:]
            message["tool_calls"] = message["tool_calls"][:1]
        shaped.append(message)
    return shaped + [_message_of(call) for call in waiting]


def _message_of(call: dict[str, Any]) -> Message:
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def with_results_in_order(messages: list[Message]) -> list[Message]:
    """Clients list results as they finish. Most templates print no ids, so only the order pairs them with calls."""
    shaped = list(messages)
    for index, message in enumerate(messages):
        if "tool_calls" not in message:
            continue
        end = index + 1
        while end < len(messages) and messages[end]["role"] == "tool":
            end += 1
        places = {call["id"]: place for place, call in enumerate(message["tool_calls"])}
        results = messages[index + 1 : end]
        results.sort(key=lambda result: places.get(result.get("tool_call_id"), len(places)))
        shaped[index + 1 : end] = results
    return shaped


def rename_calls(messages: list[Message], id_of: Callable[[str, int], str]) -> None:
    """Give each call, and its result, an id made from its tool's name and its number in the conversation."""
    new_ids: dict[str, str] = {}
    number = 0
    for message in messages:
        for call in message.get("tool_calls", []):
            new_ids[call["id"]] = id_of(call["function"]["name"], number)
            call["id"] = new_ids[call["id"]]
            number += 1
        if message["role"] == "tool":
            message["tool_call_id"] = new_ids.get(message.get("tool_call_id", ""), id_of("unknown", number))


def move_content_into_reasoning(messages: list[Message]) -> None:
    """For templates that have no place for words beside a call."""
    for message in messages:
        if "tool_calls" in message and message["content"]:
            message["reasoning_content"] = paragraphs(message.get("reasoning_content", ""), message["content"])
            message["content"] = ""


def write_calls_as_content(messages: list[Message], write: Callable[[list[dict[str, Any]]], str]) -> None:
    """For templates that print no calls, or print them wrongly. `write` is given their names and arguments."""
    for message in messages:
        if "tool_calls" in message:
            message["content"] += write([call["function"] for call in message.pop("tool_calls")])
