"""Decodes JSON from a client or a model, with a limit on its depth, so that later steps may recurse over it."""

from typing import Any

import msgspec

MAX_DEPTH = 100  # of arrays and objects within each other


class TooDeepError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"its JSON is nested more than {MAX_DEPTH} levels deep")


def decode_json(text: str | bytes) -> Any:
    """Raises ValueError for anything but valid JSON within the limit."""
    try:
        value = msgspec.json.decode(text)
    except RecursionError as error:
        raise TooDeepError from error
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, (dict, list))]
        if not containers:
            return value
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    raise TooDeepError
