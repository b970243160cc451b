"""Takes a command out of what it was copied with: a terminal's prompt, a forum's markup, or a systemd unit."""

import re

from rigtune.engine.base.errors import InputError
from rigtune.engine.tuning.llama.pasted.shell_words import ELEMENT, MAX_PASTE_CHARACTERS

_ODD_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile(f"[\ufeff\u200b\u200e\u200f\u2060\r\0{ELEMENT}]")
_MARKUP = re.compile(
    r"""\A\s*+>[ ]  # a quotation
    |^[ \t]*+(?:
        ```.*
        |(?:\([\w.-]+\)[ ])?(?:[\w.-]+@[\w.-]+:[^\s$#]*[ ]?[$#]|\[[\w.-]+@[^]\n]*][$#]|[$%\u276f])[ ]  # a prompt
        |>[ ]+(?=-)  # the prompt of a continued line
        |cmd:[ ](?![|>])  # llama-swap's key
    )""",
    re.VERBOSE | re.MULTILINE,
)
_INLINE_CODE = re.compile(r"\s*`([^`]*)`\s*")
_WINDOWS_CONTINUATION = re.compile(r" \^ *$", re.MULTILINE)
# Lines of an exported script, which may be pasted to tune again. Every trial does what they do.
_LAUNCHERS_OWN = re.compile(
    r'^(for variable in \$\(env .*_\*\) unset "\$variable" ;; esac; done|ulimit -S -l "\$\(ulimit -H -l\)")$',
    re.MULTILINE,
)


def unwrapped(text: str, notes: list[str]) -> str:
    if len(text) > MAX_PASTE_CHARACTERS:
        raise InputError(f"The command is longer than {MAX_PASTE_CHARACTERS:,} characters. Paste only the command.")
    text = _ODD_SPACES.sub(" ", _INVISIBLE.sub("", text))
    if inline := _INLINE_CODE.fullmatch(text):
        text = inline[1]
    text = _MARKUP.sub("", text)
    text = _WINDOWS_CONTINUATION.sub(r" \\", text)
    if re.search(r"^[ \t]*ExecStart=", text, re.MULTILINE):
        return _script_of_unit(text, notes)
    return _LAUNCHERS_OWN.sub("", text)


def _script_of_unit(text: str, notes: list[str]) -> str:
    """A unit's keys hold in any order, so its command goes last."""
    text = re.sub(r"^[ \t]*[#;].*\n?", "", text, flags=re.MULTILINE)
    text = re.sub(r"\\[ \t]*\n", " ", text)
    text = re.sub("%[%h]", lambda specifier: "%" if specifier[0] == "%%" else "${HOME}", text)
    preparation = []
    commands = []
    left_out = []
    for line in text.split("\n"):
        key, _, value = line.strip().partition("=")
        if key == "Environment":
            preparation.append(f"export {value}")
        elif key == "WorkingDirectory":
            preparation.append(f"cd {value}" if value == "~" else f'cd "{value}"')
        elif key == "ExecStart":
            commands.append(value.lstrip("-+!"))
        elif key and not key.startswith("["):
            left_out.append(key.split()[0][:40])
    if left_out:
        notes.append(f"These lines of the unit are not kept: {', '.join(dict.fromkeys(left_out))}.")
    return "\n".join([*preparation, *commands])
