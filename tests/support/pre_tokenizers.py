"""A text that pre-tokenizers cut in different ways, and a vocabulary whose tokens show where they cut it."""

import json
import zlib
from functools import cache

from gguf.vocab import bytes_to_unicode

from support.models import DATA

RECORDING = DATA / "pre_tokenizers.json"  # per family, a checksum of the tokens that llama-tokenize gives
OVER_CHARACTERS = ("gemma4", "granite-embed-multi-311m", "sarvam-moe", "domyn-small", "soprano")
LONGEST_MERGE = 5  # symbols
WHOLE_WORDS = (" unmergeable", "\n" * 7)  # tokens that no merge leads to
TEXT = (
    "It's I'M we'Re they'll 'tis O'Neil's camelCase HTTPServer getX snake_case an unmergeable word in a row\n"
    "1 12 123 1234 1234567 a1b22c  333 3.14159 1,000,000 \u0661\u0662\u0663\u0664 x\u00b2\u00b3 \u2167 v2 #42\n"
    "f(x)=[a+b]^2; `ls` ~/x|y $5 <b>&amp;</b> ...!?\n\n/path//to ;\n/ :\r\n\r\n*/\n -->\tend. (Hi) .net\n"
    "a  b   c    d\t\te \n f \n\n  g\r\n\n\n\n\n\n\n\nh\n\n\n\n\n\n\ni" + " " * 23 + "j\u00a0k\u3000l \u0085m\n"
    "\u00c9coleNormale \u00fcberAll stra\u00dfe \u043f\u0440\u0438\u0432\u0435\u0442\u041c\u0438\u0440 "
    "\u039f\u0394\u039f\u03a3 \u0130z cafe\u0301s \u0301a A\u0301B \u01c5x\n"
    "\u4f60\u597d\uff0c\u4e16\u754c\u3002abc\u6f22\u5b57ABC \u3072\u3089\u30ab\u30bf\u30ca\u6f22 \u3105\u3106a\u2026"
    "\u201c\u597d\u201d \ud55c\uad6d\uc5b4a 3\u5e74 \u3400\u4e00\u9fff\n"
    "\u0928\u092e\u0938\u094d\u0924\u0947\u0964 \u0e2a\u0e27\u0e31\u0e2a\u0e14\u0e35\u0e40\u0e21 "
    "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u060c [\u200cx <\u200cy "
    "\U0001f469\u200d\U0001f680\u2764\ufe0fok \u20ac9\n"
    "it'sok a\u3005 \u3005 <sentinel:12>IMGIMGABZ end  "
)


@cache
def _vocabulary(over_characters):
    """Every short run of the text can be merged, so tokens reach across any place where the text is not cut."""
    alphabet = bytes_to_unicode()

    def spelled(text):
        return text.replace(" ", "▁") if over_characters else "".join(alphabet[byte] for byte in text.encode())

    text = spelled(TEXT + TEXT.lower() if over_characters else TEXT)
    runs = sorted({text[at : at + size] for size in range(1, LONGEST_MERGE + 1) for at in range(len(text))})
    merges = [f"{run[:cut]} {run[cut:]}" for run in runs for cut in range(1, len(run))]
    merges.sort(key=lambda pair: zlib.crc32(pair.encode()))
    tokens = ["<unk>", "<s>", "</s>", *runs, *map(spelled, WHOLE_WORDS)]
    if over_characters:
        tokens.append(" ")
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": list(dict.fromkeys(tokens)),
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
    }


def vocabulary_of(family):
    metadata = _vocabulary(family in OVER_CHARACTERS) | {"tokenizer.ggml.pre": family}
    if family == "domyn-small":
        metadata["tokenizer.ggml.metaspace.prepend_scheme"] = "first"
    return metadata


def checksum(tokens):
    return f"{zlib.crc32(json.dumps(tokens).encode()):08x}"
