"""Real text to measure on: the prose and code that every Python installation carries."""

import importlib.util
import random
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

_MODULES = ("argparse", "difflib", "statistics", "tarfile", "smtplib", "heapq", "calendar", "configparser")
_PASSAGE_CHARACTERS = 1500


@cache
def _passages() -> list[str]:
    specs = filter(None, map(importlib.util.find_spec, _MODULES))
    texts = [*dict.fromkeys(topics.values()), *(Path(spec.origin or "").read_text("utf-8") for spec in specs)]
    cuts = (text[at : at + _PASSAGE_CHARACTERS] for text in texts for at in range(0, len(text), _PASSAGE_CHARACTERS))
    return list(dict.fromkeys(" ".join(cut.split()) for cut in cuts if len(cut) == _PASSAGE_CHARACTERS))


def prompt_text(number: int, unseen: bool, characters: int) -> str:
    """The passages of `unseen` prompts are in no other prompt, so a search cannot have fitted itself to them."""
    passages, chooser, parts = _passages()[unseen::2], random.Random(number), list[str]()
    while sum(map(len, parts)) < characters:
        parts += chooser.sample(passages, len(passages))
    return "\n\n".join(parts)[:characters]


def loops(text: str) -> bool:
    """A looping answer reuses a few experts, which flatters any cache."""
    pieces = [text[at : at + 12] for at in range(len(text) - 11)]
    return len(pieces) >= 24 and len(set(pieces)) < len(pieces) / 2
