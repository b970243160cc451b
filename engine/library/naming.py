"""A model's name and its quant, from what a file is called."""

import re

_SHARD = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
_QUANT_NAME = r"(?:UD-)?(?:[IT]?Q\d(?:_[0-9A-Z]{1,3})*|BF16|FP?16|FP?32|(?:MX|NV)FP4(?:_MOE)?)"
_QUANT = re.compile(rf"(?:^|[-._])(?:i1-)?({_QUANT_NAME})(?=$|[-.])", re.IGNORECASE)
_FLAT_PREFIX = re.compile(rf"^[^_]+_.+?-GGUF_(?:{_QUANT_NAME}_)?")  # llama.cpp's OWNER_REPO_, and a quant's folder
_SAYS_NOTHING = re.compile(r"(ggml[-_])?(model)?|sha256-[0-9a-f]+", re.IGNORECASE)
_COMPANION = re.compile(r"mmproj|(^|[-._])imatrix\.gguf$|^imatrix", re.IGNORECASE)


def name_and_quant(file_name: str) -> tuple[str, str]:
    """Either is empty where the file's name does not tell."""
    stem = _FLAT_PREFIX.sub("", _SHARD.sub("", file_name))
    quant = ""
    if matches := list(_QUANT.finditer(stem)):
        last = matches[-1]
        quant = last[1].upper()
        stem = stem[: last.start()] + stem[last.end() :]
    return "" if _SAYS_NOTHING.fullmatch(stem) else stem, quant


def spelling_key(name: str) -> str:
    """Equal for Qwen3-30B-A3B and qwen3 30b a3b."""
    return re.sub(r"[-_\s]+", "", name.casefold())


def is_companion(file_name: str) -> bool:
    """A projector for images or an importance matrix, which repositories keep beside their models."""
    return bool(_COMPANION.search(file_name))
