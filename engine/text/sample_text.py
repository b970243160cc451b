"""Real text to measure on: the prose and code that every Python installation carries."""

import importlib.util
import random
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from rigtune.engine.base.errors import InputError, UnsupportedModelError
from rigtune.engine.model.file import ModelFile
from rigtune.engine.text.tokenizer import load_tokenizer

_MODULES = ("argparse", "difflib", "statistics", "tarfile", "smtplib", "heapq", "calendar", "configparser")
_PASSAGE_CHARACTERS = 1500
CHARACTERS_PER_TOKEN = 8  # more than any tokenizer reaches


@cache
def _passages() -> list[str]:
    specs = filter(None, map(importlib.util.find_spec, _MODULES))
    texts = [*dict.fromkeys(topics.values()), *(Path(spec.origin or "").read_text("utf-8") for spec in specs)]
    cuts = (text[at : at + _PASSAGE_CHARACTERS] for text in texts for at in range(0, len(text), _PASSAGE_CHARACTERS))
    return list(dict.fromkeys(" ".join(cut.split()) for cut in cuts if len(cut) == _PASSAGE_CHARACTERS))


def prompt_text(number: int, unseen: bool, characters: int) -> str:
    """The passages of `unseen` prompts are in no other prompt, so a search cannot have fitted itself to them."""
    passages = _passages()[1::2] if unseen else _passages()[::2]
    chooser = random.Random(number)
    parts: list[str] = []
    while sum(map(len, parts)) < characters:
        parts += chooser.sample(passages, len(passages))
    return "\n\n".join(parts)[:characters]


def random_tokens(vocabulary: int, count: int) -> list[int]:
    return list(np.random.default_rng(0).integers(vocabulary, size=count).tolist())


def sample_tokens(model: ModelFile, vocabulary: int, count: int, text: str | None = None) -> tuple[list[int], str]:
    """Return tokens of real text if the model can read any, and what they are."""
    try:
        tokenizer = load_tokenizer(model)
    except UnsupportedModelError:
        if text is not None:
            raise
        return random_tokens(vocabulary, count), "random ids, since the model has no usable tokenizer"
    if text is not None and not text.strip():
        raise InputError("The text is empty. Give --text a file with some.")
    tokens = tokenizer.encode(text or prompt_text(0, False, CHARACTERS_PER_TOKEN * count + 100), most_tokens=count)
    return tokens[:count], "your text" if text else "prose and code"


def loops(text: str) -> bool:
    """A looping answer reuses a few experts, which flatters any cache."""
    pieces = [text[at : at + 12] for at in range(len(text) - 11)]
    return len(pieces) >= 24 and len(set(pieces)) < len(pieces) / 2
