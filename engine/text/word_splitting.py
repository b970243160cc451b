"""Pre-tokenizers: how each family of byte-level BPE vocabularies cuts text into words. GGUF files only name the family.

The words are llama.cpp's, also where it only approximates a family's original pattern.
"""

from dataclasses import dataclass, replace

import regex


@dataclass(frozen=True)
class WordSplitting:
    patterns: tuple[str, ...]  # applied in turn; text between matches is kept as words too
    whole_words_first: bool = False  # a word that is itself a token skips the merges
    starts_with_bos: bool = False  # where the file does not say
    dropped: str = ""  # a pattern for text that is removed first

    def split(self, text: str) -> list[str]:
        words = [regex.sub(self.dropped, "", text) if self.dropped else text]
        for pattern in self.patterns:
            compiled = regex.compile(f"({pattern})")
            words = [piece for word in words for piece in _cut(word, compiled) if piece]
        return words


def _cut(text: str, pattern: regex.Pattern) -> list[str]:
    pieces: list[str] = pattern.split(text)
    return pieces[::-1] if pattern.flags & regex.REVERSE else pieces


# Digits
_DIGIT = r"\p{N}"
_NUMBER = r"\p{N}+"
_THREE_DIGITS = r"\p{N}{1,3}"
_THOUSANDS = r"(?r)\p{N}{1,3}"  # (?r) matches from the right: 1234567 is 1, 234 and 567
_THOUSANDS_WITH_TEXT_BEFORE = r"(?r)\P{N}*\p{N}{1,3}"

# Letters
_CONTRACTION = r"'(?:[stmd]|re|ve|ll)"
_ANY_CASE_CONTRACTION = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL]{2})"
_WORD_LEAD = r"[^\r\n\p{L}\p{N}]?"
_LETTER_OR_MARK = r"[\p{L}\p{M}]"
_HAN_AND_KANA = r"[\u4e00-\u9fa5\u3040-\u30ff]+"
_ASIAN_SCRIPTS = r"(?:(?!\s)[\u0800-\u9fa5\uac00-\ud7ff])+"

# Symbols and white space
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SYMBOLS_AND_BREAKS = rf"{_SYMBOLS}[\r\n]*"
_SYMBOLS_BREAKS_AND_SLASHES = rf"{_SYMBOLS}[\r\n/]*"
_PUNCTUATION = r" ?[\p{P}\p{S}]+"
_BLANKS = r"\s+(?!\S)|\s+"  # the last blank before a word is left for that word
_SPACES = rf"\s*[\r\n]+|{_BLANKS}"


def _any_of(*patterns: str) -> str:
    return "|".join(patterns)


def _gpt4(digits: str, letters: str = r"\p{L}+", symbols: str = _SYMBOLS_AND_BREAKS, spaces: str = _SPACES) -> str:
    return _any_of(_ANY_CASE_CONTRACTION, _WORD_LEAD + letters, digits, symbols, spaces)


def _camel_case_words(upper: str, lower: str, ending: str) -> str:
    return _any_of(f"{_WORD_LEAD}{upper}*{lower}+{ending}", f"{_WORD_LEAD}{upper}+{lower}*{ending}")


_MAYBE_CONTRACTION = f"(?:{_ANY_CASE_CONTRACTION})?"
# llama.cpp knows the case of ASCII letters only. Any other letter counts as both upper and lower case.
_NOT_LOWER = rf"(?:(?![a-z]){_LETTER_OR_MARK})"
_NOT_UPPER = rf"(?:(?![A-Z]){_LETTER_OR_MARK})"
_CASELESS_WORDS = f"{_WORD_LEAD}{_LETTER_OR_MARK}+{_MAYBE_CONTRACTION}"


def _tekken(digits: str, ending: str = "") -> str:
    return _any_of(_camel_case_words(_NOT_LOWER, _NOT_UPPER, ending), digits, _SYMBOLS_BREAKS_AND_SLASHES, _SPACES)


_GPT2 = _any_of(_CONTRACTION, r" ?\p{L}+", r" ?\p{N}+", _SYMBOLS, r"\s+(?!\S)")
_GPT4O = _tekken(_THREE_DIGITS, _MAYBE_CONTRACTION)
_BLOOM = r" ?[^\s()|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c]+"
_DEEPSEEK3_WORDS = _any_of(r"[!-/:-@\[-`{-~][A-Za-z]+", rf"[^\r\n\p{{L}}\p{{P}}\p{{S}}]?{_LETTER_OR_MARK}+")
_DEEPSEEK3 = _any_of(_DEEPSEEK3_WORDS, rf"{_PUNCTUATION}[\r\n]*", _SPACES)
_DEEPSEEK_LLM = (
    r"[\r\n]",
    r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",
    r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001\u3002]+",
    r"\s+\Z",
    _ASIAN_SCRIPTS,
    _NUMBER,
)
_KIMI_HAN = r"[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ebef\U0002f800-\U0002fa1f]"
_KIMI_WORDS = rf"{_WORD_LEAD}(?:(?!{_KIMI_HAN})\p{{L}})+{_MAYBE_CONTRACTION}"
_YOUTU_SCRIPTS = _any_of(
    r"[\uac00-\ud7a3\u3131-\u318e]+",  # Hangul
    r"[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c\u3001-\u303f\ufe30-\ufe4f]+",  # CJK punctuation
    r"[\u3105-\u312f]+",  # Bopomofo
    _HAN_AND_KANA,
)
_AFMOE_SCRIPTS = (
    r"[\u4e00-\u9fff\u3400-\u4dbf\uf900-\ufaff\u2f00-\u2fdf"  # Han
    r"\u3040-\u30ff\uff65-\uff9f"  # kana
    r"\u0e40-\u0eff\u1780-\u17ff\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff"  # Thai, Lao, Khmer and Myanmar
    r"\uac00-\ud7af\u1100-\u11ff]+"  # Hangul
)
# Long runs of blanks are cut into powers of two.
_JAIS2_SPACES = _any_of(r"\s*[\r\n]+", *(rf"\s{{{2**n}}}(?!\S)" for n in range(9, 1, -1)), r"\s{1,2}(?!\S)", r"\s")


def _in_turn(*patterns: str) -> WordSplitting:
    return WordSplitting(patterns)


def _whole_words(*patterns: str, starts_with_bos: bool = False) -> WordSplitting:
    return WordSplitting(patterns, whole_words_first=True, starts_with_bos=starts_with_bos)


_TEKKEN = _whole_words(_tekken(_DIGIT), starts_with_bos=True)
_FAMILIES = {
    # After GPT-2
    "default": _in_turn(r"[\p{P}$+<=>^~|]+", _GPT2, _NUMBER, "[0-9]{3}"),
    "falcon": _in_turn(r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}"),
    "gpt-2 phi-2 mpt olmo mellum gigachat a.x-4.0 jais trillion granite-docling exaone4": _in_turn(_GPT2),
    "jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code roberta-bpe modern-bert": _in_turn(_GPT2),
    "starcoder refact command-r smollm codeshell exaone minerva-7b mellum2": _in_turn(_DIGIT, _GPT2),
    "chameleon": WordSplitting(
        ("<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", r"[\t\n]| {4}| {2}", _DIGIT, r"[\p{P}!-/:-@\[-`{-~]", _GPT2),
        starts_with_bos=True,
    ),
    # After GPT-4
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano": _whole_words(
        _gpt4(_THREE_DIGITS), starts_with_bos=True
    ),
    "dbrx smaug-bpe chatglm-bpe": _in_turn(_gpt4(_THREE_DIGITS)),
    "glm4 glm5": _whole_words(_gpt4(_THREE_DIGITS)),
    "qwen2 deepseek-r1-qwen stablelm2 megrez kormo f2llmv2 domyn-edge": _in_turn(_gpt4(_DIGIT)),
    "hunyuan solar-open grok-2 bailingmoe bailingmoe2 llada-moe": _in_turn(_gpt4(_DIGIT)),
    "qwen35": _in_turn(_gpt4(_DIGIT, f"{_LETTER_OR_MARK}+", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*")),
    "minicpm5": _whole_words(_THREE_DIGITS, _gpt4(_NUMBER)),
    "seed-coder": _in_turn(_gpt4(_DIGIT, symbols=_SYMBOLS)),
    "laguna": _in_turn(r"\n+", _gpt4(_DIGIT)),
    "jais-2": _in_turn(_gpt4(_THREE_DIGITS, spaces=_JAIS2_SPACES)),
    "k2-horizon": _in_turn(_gpt4(_THREE_DIGITS, r"[\p{L}\p{M}\u200c\u200d]+")),
    "exaone-moe": _in_turn(_gpt4(_DIGIT, rf"\p{{L}}(?:{_LETTER_OR_MARK}| \p{{L}})*", rf"{_SYMBOLS}[\r\n/]?")),
    "ufakzeka": _in_turn(_any_of(rf"{_WORD_LEAD}\p{{L}}+", _DIGIT, _SYMBOLS_AND_BREAKS, _SPACES)),
    # After GPT-4o
    "gpt-4o minimax-m2 llama4 kanana2 talkie": _in_turn(_GPT4O),
    "inkling2 granite-embed-multi-97m": _whole_words(_GPT4O),
    "tekken pixtral": _TEKKEN,
    "nemotron-3.5-embed": replace(_TEKKEN, dropped=r"(?<=[\[<])\u200c"),
    "tekken-num3": replace(_TEKKEN, patterns=(_tekken(_NUMBER), _THOUSANDS)),
    "kimi-k2": _in_turn(_any_of(f"{_KIMI_HAN}+", _KIMI_WORDS, _THREE_DIGITS, _SYMBOLS_AND_BREAKS, _SPACES)),
    "youtu": _whole_words(_YOUTU_SCRIPTS, _any_of(_CASELESS_WORDS, _DIGIT, _SYMBOLS_BREAKS_AND_SLASHES, _SPACES)),
    "flint": _in_turn(_THREE_DIGITS, _HAN_AND_KANA, _any_of(_CASELESS_WORDS, rf"{_PUNCTUATION}[\r\n]*", _SPACES)),
    "tiny_aya cohere2moe": _in_turn(
        _THOUSANDS_WITH_TEXT_BEFORE, _any_of(_CASELESS_WORDS, _THREE_DIGITS, _SYMBOLS_BREAKS_AND_SLASHES, _SPACES)
    ),
    # After DeepSeek
    "deepseek-llm": _in_turn(*_DEEPSEEK_LLM),
    "deepseek-coder": _in_turn(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _ASIAN_SCRIPTS, _DIGIT),
    "deepseek-v3 hunyuan-dense joyai-llm hy_v4": _in_turn(_THREE_DIGITS, _HAN_AND_KANA, _DEEPSEEK3),
    "spark2_5": _in_turn(
        _THREE_DIGITS, _HAN_AND_KANA, _any_of(_DEEPSEEK3_WORDS, _PUNCTUATION, r"[\r\n]", _BLANKS), _DIGIT
    ),
    "afmoe": _in_turn(_THOUSANDS_WITH_TEXT_BEFORE, _AFMOE_SCRIPTS, _DEEPSEEK3),
    # Others
    "bloom poro-chat gpt3-finnish": _in_turn(_BLOOM),
    "viking": _in_turn(_BLOOM, _DIGIT),
    "superbpe": _in_turn(_NUMBER, "(?r)[0-9]{3}"),
    "zonos3": _in_turn(_any_of(_THREE_DIGITS, r" ?[^\s\p{L}\p{N}]{2,}[\r\n/]*", r" +(?!\S)")),
}
WORD_SPLITTINGS = {name: splitting for names, splitting in _FAMILIES.items() for name in names.split()}
