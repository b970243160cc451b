"""What Rigtune itself can do about a problem. A terminal is told the command, and the window its button."""

from typing import Literal, NamedTuple

Action = Literal["unlock", "measure", "soak", "check-again"]


class _Wording(NamedTuple):
    command: str
    button: str


_WORDINGS: dict[Action, _Wording] = {
    "unlock": _Wording("Pass --unlock.", "Press Unlock."),
    "measure": _Wording("Run rigtune bandwidth.", "Press Measure this machine."),
    "soak": _Wording("To see the effect, run rigtune bandwidth --soak 10m.", "To see the effect, run a heat soak."),
    "check-again": _Wording("Then run rigtune doctor again.", "Then press Check again."),
}


def for_terminal(text: str, action: Action | None) -> str:
    """This is the form that commands print, in JSON too."""
    return f"{text} {_WORDINGS[action].command}".strip() if action else text


def without_command(text: str, action: Action | None) -> str:
    return text.removesuffix(_WORDINGS[action].command).strip() if action else text


def for_window(text: str, action: Action | None) -> str:
    """`text` is as a command printed it."""
    return f"{without_command(text, action)} {_WORDINGS[action].button}".strip() if action else text
