"""The patterns of -ot. llama.cpp reads them with C++'s std::regex, whose grammar is not Python's."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import regex

from rigtune.engine.base.errors import InputError

_MATCH_SECONDS = 2.0  # of CPU time, for all of a file's tensors
_MOST_STATES = 100_000  # std::regex refuses a larger pattern
_TOKEN = re.compile(
    r"""(?P<repeat>(?:[*+?]|\{(?P<least>\d+)(?:,(?P<most>\d*))?\})\??)
    | (?P<open>\((?:\?[:=!])?)
    | (?P<close>\))
    | (?P<boundary>[|^$]|\\[bB])
    | \[(?P<negated>\^?)(?P<members>(?:\[:\w+:\]|\\.|[^\]\\])*+)\]
    | (?P<reference>\\[1-9]\d*)
    | (?P<single>\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\c.|\\[^cxu]|[^\\\[{])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_MEMBER = re.compile(r"\[:\w+:\]|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\.|.", re.DOTALL)
_SHARED_ESCAPES = "bdDsSwWfnrtv0xu"  # any other stands for its own letter, where Python has \A, \Z and more
_CLASS_NAMES = {"[:d:]": r"\d", "[:w:]": r"\w", "[:s:]": r"\s"}


@dataclass(frozen=True)
class _Piece:
    text: str
    states: int = 1
    can_repeat: bool = True


def matching(pattern: str, names: Iterable[str]) -> frozenset[str]:
    """The names in which llama.cpp would find the pattern."""
    try:
        compiled = regex.compile(_translated(pattern), regex.ASCII)
    except (ValueError, regex.error, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"llama.cpp cannot read the -ot pattern {pattern[:120]!r}: {cause}. Correct it.") from error
    deadline = time.process_time() + _MATCH_SECONDS
    try:
        return frozenset(
            name for name in names if compiled.search(name, timeout=max(0, deadline - time.process_time()))
        )
    except TimeoutError as error:
        raise InputError(
            f"The -ot pattern {pattern[:120]!r} takes too long to match, and would stall llama.cpp too. "
            "Remove a repeat that lies inside another."
        ) from error


def any_of(numbers: Iterable[int]) -> str:
    """A short pattern for these numbers and no others, such as (\\d|1[0-7]), to stand between two dots."""
    units_of = defaultdict(list)
    for number in sorted(numbers):
        units_of[number // 10].append(number % 10)
    tens_of = defaultdict(list)  # by the pattern of their units
    for tens, units in units_of.items():
        tens_of[_any_digit(units)].append(tens)
    choices = []
    for units_text, all_tens in tens_of.items():
        if 0 in all_tens:
            choices.append(units_text)
        if small := [tens for tens in all_tens if 0 < tens < 10]:
            choices.append(_any_digit(small) + units_text)
        choices += [f"{tens}{units_text}" for tens in all_tens if tens >= 10]
    return choices[0] if len(choices) == 1 else f"({'|'.join(choices)})"


def _any_digit(digits: list[int]) -> str:
    if len(digits) == 1:
        return str(digits[0])
    if len(digits) > 2 and digits[-1] - digits[0] == len(digits) - 1:
        return f"[{digits[0]}-{digits[-1]}]"
    return f"[{''.join(map(str, digits))}]"


def _translated(pattern: str) -> str:
    groups: list[list[_Piece]] = [[]]  # those that are open, outermost first
    position = 0
    while position < len(pattern):
        token = _TOKEN.match(pattern, position)
        if not token:
            raise ValueError(f"the {pattern[position]} at position {position} is incomplete")
        position = token.end()
        if token["open"]:
            groups.append([_Piece(token[0], can_repeat=False)])
        elif token["close"]:
            if len(groups) == 1:
                raise ValueError("a ) closes nothing")
            inner = groups.pop()
            looks_ahead = inner[0].text in ("(?=", "(?!")
            groups[-1].append(_Piece(_text(inner) + ")", _states(inner), not looks_ahead))
        elif token["repeat"]:
            if not groups[-1] or not groups[-1][-1].can_repeat:
                raise ValueError(f"the {token[0]} repeats nothing (for any text, write .*)")
            groups[-1][-1] = _repeated(groups[-1][-1], token)
        else:
            groups[-1].append(_atom(token))
    if len(groups) > 1:
        raise ValueError("a ( is not closed")
    if _states(groups[0]) > _MOST_STATES:
        raise ValueError("it repeats too much")
    return _text(groups[0])


def _repeated(piece: _Piece, token: re.Match[str]) -> _Piece:
    """In a group, since a++ is a repeat of a repeat, and not Python's possessive one."""
    copies = max(1, int(token["most"] or token["least"] or 1))
    return _Piece(f"(?:{piece.text}){token[0]}", piece.states * copies)


def _atom(token: re.Match[str]) -> _Piece:
    if token["boundary"]:
        return _Piece(token[0], can_repeat=False)
    if token["reference"] or token[0] == ".":
        return _Piece(token[0])
    if token["single"]:
        return _Piece(_character(token[0]))
    if not token["members"]:  # Python would take the ] for a member
        return _Piece("." if token["negated"] else "(?!)")
    members = (member if member == "-" else _character(member) for member in _MEMBER.findall(token["members"]))
    return _Piece(f"[{token['negated']}{''.join(members)}]")


def _character(text: str) -> str:
    if text.startswith("[:"):
        return _CLASS_NAMES.get(text, text)
    if text.startswith("\\") and text[1] in _SHARED_ESCAPES:
        return text
    return re.escape(text[-1])


def _text(pieces: list[_Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _states(pieces: list[_Piece]) -> int:
    return sum(piece.states for piece in pieces)
