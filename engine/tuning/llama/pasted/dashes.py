"""Undoes what web pages and word processors make of a flag's dashes."""

import unicodedata
from collections.abc import Container

# Beside Unicode's dash punctuation: minus signs, the soft hyphen, the hyphen bullet and box-drawing lines.
_OTHER_LOOK_ALIKES = "\u2212\u02d7\u2796\u2052\u207b\u208b\u00ad\u2043\u2500\u2501\u30fc\uff70"


def with_plain_dashes(word: str) -> str:
    return "".join("-" if unicodedata.category(c) == "Pd" or c in _OTHER_LOOK_ALIKES else c for c in word)


def as_flag(word: str, known: Container[str]) -> str:
    """One look-alike may stand for two dashes, or two for one. A value after = is left as it is."""
    name, equals, value = word.partition("=")
    plain = with_plain_dashes(name)
    if plain == name or not plain.startswith("-"):
        return word
    spellings = (plain, f"-{plain}", plain[1:])
    return next((spelling for spelling in spellings if spelling in known), plain) + equals + value


def note_on(word: str, mended: str) -> str:
    dash = next(c for c in word if c != "-" and with_plain_dashes(c) == "-")
    return f"{mended.partition('=')[0][:40]} was typed with the character {unicodedata.name(dash)}, which is read as -."
