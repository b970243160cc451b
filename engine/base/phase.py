"""The two kinds of work that a language model does."""

from enum import StrEnum


class Phase(StrEnum):
    PROMPT = "prompt"  # many tokens at once, bound by arithmetic
    DECODE = "decode"  # a few tokens, bound by reading each weight once
