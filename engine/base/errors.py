"""Failures that are shown to people: one line with the cause and the next step."""

import difflib
from collections.abc import Iterable
from typing import Literal

INTERRUPTED_STATUS = 130
Cause = Literal["memory", "busy"]  # those for which the window has a button


class RigtuneError(Exception):
    """Something could not be done."""

    exit_status = 1
    cause: Cause | None = None


class InputError(RigtuneError):
    """A file, setting or prompt cannot be used as given."""

    exit_status = 2


class UnsupportedModelError(InputError):
    """The file is a GGUF, but the embedded engine cannot run it."""


class NotEnoughMemoryError(InputError):
    """The model does not fit in the memory that is free."""

    cause = "memory"


class MachineBusyError(InputError):
    """Other work would spoil a measurement, and waiting would do."""

    cause = "busy"


def suggestion(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid word, or all of them."""
    valid = list(valid)
    nearest = difflib.get_close_matches(word, valid, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(valid)}."
