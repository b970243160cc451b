"""How each family of byte-level BPE vocabularies cuts text into words. GGUF files only name the family."""

from dataclasses import dataclass

import regex


@dataclass(frozen=True)
class WordSplitting:
    patterns: tuple[str, ...]  # applied in turn; text between matches is kept as words too
    whole_words_first: bool = False  # a word that is itself a token skips the merges
    starts_with_bos: bool = False  # where the file does not say

    def split(self, text: str) -> list[str]:
        words = [text]
        for pattern in self.patterns:
            words = [piece for word in words for piece in regex.split(f"({pattern})", word) if piece]
        return words


_CONTRACTION = r"'(?:[stmd]|re|ve|ll)"
_ANY_CASE_CONTRACTION = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL]{2})"
_WORD_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = rf"{_CONTRACTION}| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)"


def _gpt4(digits: str) -> str:
    return rf"{_ANY_CASE_CONTRACTION}|{_WORD_LEAD}\p{{L}}+|{digits}|{_SYMBOLS}[\r\n]*|{_SPACES}"


_TEKKEN = rf"{_WORD_LEAD}{_UPPER}*{_LOWER}+|{_WORD_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
_QWEN35 = (
    rf"{_ANY_CASE_CONTRACTION}|{_WORD_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
_DEEPSEEK3 = (
    r"\p{N}{1,3}",
    r"[\u4e00-\u9fa5\u3040-\u30ff]+",
    rf"[!-/:-@\[-`{{-~][A-Za-z]+|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}",
)
_DEEPSEEK = (
    r"[\r\n]",
    r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",
    r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
    r"\s+\Z",
    r"[\u0800-\u9fa5\uac00-\ud7ff]+",
    r"\p{N}+",
)


def _gpt4o(letter: str = "", after_symbols: str = r"\r\n/") -> str:
    upper, lower, ending = f"(?:{letter}{_UPPER})", f"(?:{letter}{_LOWER})", f"(?:{_ANY_CASE_CONTRACTION})?"
    words = f"{_WORD_LEAD}{upper}*{lower}+{ending}|{_WORD_LEAD}{upper}+{lower}*{ending}"
    return rf"{words}|\p{{N}}{{1,3}}|{_SYMBOLS}[{after_symbols}]*|{_SPACES}"


_FAMILIES = {
    "default": WordSplitting((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
    "gpt-2 phi-2 mpt olmo mellum": WordSplitting((_GPT2,)),
    "starcoder refact command-r smollm codeshell exaone minerva-7b": WordSplitting((r"\p{N}", _GPT2)),
    "llama3 llama-v3 llama-bpe falcon3": WordSplitting((_gpt4(r"\p{N}{1,3}"),), True, True),
    "dbrx smaug-bpe": WordSplitting((_gpt4(r"\p{N}{1,3}"),)),
    "qwen2 deepseek-r1-qwen stablelm2 megrez": WordSplitting((_gpt4(r"\p{N}"),)),
    "qwen35": WordSplitting((_QWEN35,)),
    "glm4 glm5": WordSplitting((_gpt4(r"\p{N}{1,3}"),), whole_words_first=True),
    "gpt-4o minimax-m2": WordSplitting((_gpt4o(),)),
    "kimi-k2": WordSplitting((r"\p{Han}+|" + _gpt4o(r"(?!\p{Han})", r"\r\n"),)),
    "deepseek-v3": WordSplitting(_DEEPSEEK3),
    "deepseek-llm": WordSplitting(_DEEPSEEK),
    "tekken pixtral": WordSplitting((_TEKKEN,), True, True),
    "deepseek-coder": WordSplitting(
        (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\u0800-\u9fa5\uac00-\ud7ff]+", r"\p{N}")
    ),
}
WORD_SPLITTINGS = {name: splitting for names, splitting in _FAMILIES.items() for name in names.split()}
