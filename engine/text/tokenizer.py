"""A model's own tokenizer, from the vocabulary in its file: BPE over bytes or characters, or SentencePiece."""

import heapq
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import islice

import regex
from gguf.constants import TokenType

from rigtune.engine.base.errors import InputError, UnsupportedModelError
from rigtune.engine.model.file import ModelFile
from rigtune.engine.text.formats import format_of, gpt_oss
from rigtune.engine.text.word_splitting import WORD_SPLITTINGS

# Many files do not list the token that ends a turn among their end tokens.
_TURN_ENDS = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<end_of_turn>",
    "<|return|>",
    "<|call|>",
    "<turn|>",
    "<|tool_response>",
    "<|observation|>",
    "<eos>",
    "[EOS]",
    "[EOT]",
    "[e~[",
)
# These end an answer only as control tokens. Qwen's "</s>" is plain text, which HTML may need.
_CONTROL_ENDS = (
    "</s>",
    "<|eot|>",
    "<\uff5cend▁of▁sentence\uff5c>",
    "<|fim_pad|>",
    "<fim_pad>",
    "<|fim_repo|>",
    "<|repo_name|>",
    "<reponame>",
    "<|file_sep|>",
)
_END_KEYS = ("eot", "eom", "fim_pad", "fim_rep", "fim_sep")
# Control tokens that give an answer its structure, and so are printed. The model's format adds its own.
_MARKUP = ("<think>", "</think>", "<tool_call>", "</tool_call>", "<|channel>", "<channel|>")
_UNPRINTED = (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.UNUSED)
_MATCHED_WHOLE = (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)

_REMEMBERED_CHARACTERS = 2**21  # a dozen full conversations of an agent
_SHORTEST_REMEMBERED = 64


class _RecentTexts:
    """The tokens of recent texts. Each request repeats its conversation, and merging it again would delay the reply."""

    def __init__(self) -> None:
        self._tokens: OrderedDict[str, list[int]] = OrderedDict()
        self._characters = 0
        self._lock = threading.Lock()

    def get(self, text: str) -> list[int] | None:
        with self._lock:
            if text in self._tokens:
                self._tokens.move_to_end(text)
            return self._tokens.get(text)

    def put(self, text: str, tokens: list[int]) -> None:
        with self._lock:
            if text not in self._tokens:
                self._tokens[text] = tokens
                self._characters += len(text)
            while self._characters > _REMEMBERED_CHARACTERS:
                self._characters -= len(self._tokens.popitem(last=False)[0])


class Tokenizer(ABC):
    def __init__(self, model: ModelFile, starts_with_bos: bool, default_bos: int, default_eos: int) -> None:
        self._model = model
        self._pieces = model.array("tokenizer.ggml.tokens", str)
        self._types = self._per_token("token_type", int, TokenType.NORMAL)
        self._ids = {piece: token for token, piece in enumerate(self._pieces)}
        self.longest_piece = max(map(len, self._pieces), default=1)
        self.bos = self._special("bos", default_bos)
        self.eos = self._special("eos", default_eos)
        self._starts_with_bos = model.get("tokenizer.ggml.add_bos_token", bool, starts_with_bos)
        named_ends = [self.eos, *map(self._special, _END_KEYS), *map(self._ids.get, _TURN_ENDS)]
        control_ends = [self._ids[piece] for piece in _CONTROL_ENDS if piece in self._ids]
        named_ends += [token for token in control_ends if self._types[token] == TokenType.CONTROL]
        self._markup = self._markup_tokens()
        self.end_tokens = {token for token in named_ends if token is not None} - self._markup
        self._whole_tokens = self._pattern_of(_MATCHED_WHOLE)
        self._recent = _RecentTexts()

    def encode(
        self, text: str, add_bos: bool = True, most_tokens: int = sys.maxsize - 1, controls: bool = True
    ) -> list[int]:
        """Return the ids of a text. With `controls`, those tokens stand for themselves. It stops past `most_tokens`."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError("The text is not valid UTF-8. Convert it, for example with iconv.") from error
        tokens: list[int] = []
        whole_tokens = self._whole_tokens if controls else self._pattern_of((TokenType.USER_DEFINED,))
        for index, part in enumerate(whole_tokens.split(text)):  # plain text and whole tokens, in turn
            if len(tokens) > most_tokens:
                break
            if index % 2:
                tokens.append(self._ids[part])
            elif part:
                tokens += self._encode_part(part, index == 0, most_tokens)
        if add_bos and self._starts_with_bos and self.bos is not None and tokens[:1] != [self.bos]:
            tokens.insert(0, self.bos)
        return tokens

    def _encode_part(self, text: str, starts_the_text: bool, most_tokens: int) -> list[int]:
        key = f"{starts_the_text:d}{text}"  # some vocabularies spell the start differently
        tokens = self._recent.get(key)
        if tokens is None:
            tokens = list(islice(self._encode_plain(text, starts_the_text), most_tokens + 1))
            if len(tokens) <= most_tokens and len(text) >= _SHORTEST_REMEMBERED:
                self._recent.put(key, tokens)
        return tokens[: most_tokens + 1]

    def bytes_of(self, token: int) -> bytes:
        """Return what a token prints, which may be only part of a character."""
        if token in self._markup:
            return self._pieces[token].encode()
        if token >= len(self._pieces) or self._types[token] in _UNPRINTED:
            return b""
        piece = self._pieces[token]
        return piece.encode() if self._types[token] == TokenType.USER_DEFINED else self._decode_piece(token, piece)

    def spelling_of(self, token: int) -> bytes:
        """As `bytes_of`, but a control token gives its name."""
        return self.piece_of(token).encode() if self.is_control(token) else self.bytes_of(token)

    def is_control(self, token: int) -> bool:
        return token < len(self._types) and self._types[token] == TokenType.CONTROL and token not in self._markup

    def piece_of(self, token: int | None) -> str:
        return "" if token is None else self._pieces[token]

    def _pattern_of(self, kinds: tuple[TokenType, ...]) -> re.Pattern[str]:
        pieces = (piece for piece, kind in zip(self._pieces, self._types, strict=True) if kind in kinds)
        longest_first = sorted(filter(None, pieces), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def _markup_tokens(self) -> set[int]:
        pieces = {*_MARKUP, *format_of(self._model.get("tokenizer.chat_template", str, "")).tokens}
        if "<|return|>" in self._ids:  # gpt-oss, with or without its template
            pieces.update(gpt_oss.TOKENS)
        controls = {self._ids[piece] for piece in pieces if piece in self._ids}
        return {token for token in controls if self._types[token] != TokenType.NORMAL}

    def _special(self, name: str, default: int = -1) -> int | None:
        token = self._model.get(f"tokenizer.ggml.{name}_token_id", int, default)
        return token if 0 <= token < len(self._pieces) else None

    def _per_token(self, name: str, kind: type, default: float) -> list[float]:
        key = f"tokenizer.ggml.{name}"
        values = self._model.array(key, kind) if key in self._model.metadata else [default] * len(self._pieces)
        if len(values) != len(self._pieces):
            raise InputError(f"In {self._model.paths[0]}, {key} does not match the vocabulary. Convert it again.")
        return values

    @abstractmethod
    def _encode_plain(self, text: str, starts_the_text: bool) -> Iterator[int]: ...

    @abstractmethod
    def _decode_piece(self, token: int, piece: str) -> bytes: ...


def _merge(text: str, rank_of: Callable[[str, str], float | None]) -> list[str]:
    """Starting from characters, join the neighbours of lowest rank, leftmost first, until none have a rank."""
    symbols = [*text, ""]  # a symbol sits at its first character; the last entry stands for both ends
    before = list(range(-1, len(text)))
    queue: list[tuple[float, int, str, str]] = []

    def offer(left: int) -> None:
        if left < 0:
            return
        right = symbols[left + len(symbols[left])]
        rank = rank_of(symbols[left], right) if right else None
        if rank is not None:
            heapq.heappush(queue, (rank, left, symbols[left], right))

    for at in range(len(text)):
        offer(at)
    while queue:
        _, at, left, right = heapq.heappop(queue)
        if symbols[at] == left and symbols[at + len(left)] == right:
            symbols[at] = left + right
            symbols[at + len(left)] = ""
            before[at + len(left) + len(right)] = at
            offer(before[at])
            offer(at)
    return [symbol for symbol in symbols if symbol]


class _Merges:
    """A BPE vocabulary's list of the pairs to join, earliest first."""

    def __init__(self, model: ModelFile) -> None:
        ranked = list(enumerate(model.array("tokenizer.ggml.merges", str)))
        self._ranks = {pair: rank for rank, pair in reversed(ranked)}  # a pair that is listed twice keeps its first

    def apply(self, word: str) -> list[str]:
        return _merge(word, lambda left, right: self._ranks.get(f"{left} {right}"))


def _byte_characters() -> list[str]:
    """GPT-2's alphabet: printable bytes stand for themselves, and the others are numbered from 256."""
    substitutes = iter(range(256, 512))
    return [chr(byte if chr(byte).isprintable() and byte != 32 else next(substitutes)) for byte in range(256)]


class BytePairs(Tokenizer):
    _CHARACTERS = _byte_characters()

    def __init__(self, model: ModelFile, family: str) -> None:
        if family not in WORD_SPLITTINGS:
            raise UnsupportedModelError(f"The pre-tokenizer {family!r} is not supported. Choose another model.")
        self._splitting = WORD_SPLITTINGS[family]
        super().__init__(model, self._splitting.starts_with_bos, default_bos=-1, default_eos=-1)
        self._merges = _Merges(model)
        self._bytes = {character: bytes([byte]) for byte, character in enumerate(self._CHARACTERS)}

    def _encode_plain(self, text: str, starts_the_text: bool) -> Iterator[int]:
        for word in self._splitting.split(text):
            spelled = "".join(self._CHARACTERS[byte] for byte in word.encode())
            if self._splitting.whole_words_first and spelled in self._ids:
                yield self._ids[spelled]
                continue
            for symbol in self._merges.apply(spelled):
                pieces = [symbol] if symbol in self._ids else symbol
                yield from (self._ids[piece] for piece in pieces if piece in self._ids)  # some lack rare bytes

    def _decode_piece(self, token: int, piece: str) -> bytes:
        return b"".join(self._bytes.get(character) or character.encode() for character in piece)


class SentencePiece(Tokenizer):
    def __init__(self, model: ModelFile, starts_with_bos: bool = True) -> None:
        super().__init__(model, starts_with_bos, default_bos=1, default_eos=2)
        self._scores = self._per_token("scores", float, 0.0)
        self._prefix = " " if model.get("tokenizer.ggml.add_space_prefix", bool, True) else ""
        self._unknown = self._special("unknown") or 0
        self._byte_tokens = {byte: self._ids.get(f"<0x{byte:02X}>", self._unknown) for byte in range(256)}
        self._bytes = {token: bytes([byte]) for byte, token in self._byte_tokens.items()}

    def _encode_plain(self, text: str, starts_the_text: bool) -> Iterator[int]:
        def rank_of(left: str, right: str) -> float | None:
            token = self._ids.get(left + right)
            return None if token is None else -self._scores[token]

        return self._spell(_merge((self._prefix + text).replace(" ", "▁"), rank_of))

    def _spell(self, symbols: list[str]) -> Iterator[int]:
        for symbol in symbols:
            if symbol in self._ids:
                yield self._ids[symbol]
            else:
                yield from (self._byte_tokens[byte] for byte in symbol.encode())

    def _decode_piece(self, token: int, piece: str) -> bytes:
        return self._bytes.get(token) or piece.replace("▁", " ").encode()


class CharacterPairs(SentencePiece):
    """SentencePiece's pieces, joined by a list of merges, a line at a time."""

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model, starts_with_bos=False)
        self._merges = _Merges(model)
        self._starts_with_a_space = model.get("tokenizer.ggml.metaspace.prepend_scheme", str, "never") == "first"

    def _encode_plain(self, text: str, starts_the_text: bool) -> Iterator[int]:
        text = text.replace(" ", "▁")
        if starts_the_text and self._starts_with_a_space and not text.startswith("▁"):
            text = "▁" + text
        for run in re.findall("[^\n]+|\n+", text):
            yield from self._spell(self._symbols_of(run))

    def _symbols_of(self, run: str) -> list[str]:
        return self._merges.apply(run)


class Gemma(CharacterPairs):
    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        self._starts_with_bos = True  # its first files wrongly say not to

    def _symbols_of(self, run: str) -> list[str]:
        if run.startswith("\n") and run in self._ids:
            return [run]
        return super()._symbols_of(run)


class Soprano(Tokenizer):
    """BPE over lower-case characters, with plain spaces, and no tokens for bytes."""

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model, starts_with_bos=False, default_bos=-1, default_eos=-1)
        self._merges = _Merges(model)
        self._unknown = self._special("unknown") or 0

    def _encode_plain(self, text: str, starts_the_text: bool) -> Iterator[int]:
        lower_case = "".join(map(str.lower, regex.sub(r"\s+", " ", text)))  # a whole word's last sigma would differ
        for word in regex.findall(r" |\p{N}|[\p{L}_]+|[^\p{L}\p{N}_ ]+", lower_case):
            yield from (self._ids.get(symbol, self._unknown) for symbol in self._merges.apply(word))

    def _decode_piece(self, token: int, piece: str) -> bytes:
        return piece.encode()


# BPE families whose symbols are characters, not bytes.
CHARACTER_FAMILIES: dict[str, Callable[[ModelFile], Tokenizer]] = {
    "gemma4": Gemma,
    "granite-embed-multi-311m": Gemma,
    "sarvam-moe": CharacterPairs,
    "domyn-small": CharacterPairs,
    "soprano": Soprano,
}


def load_tokenizer(model: ModelFile) -> Tokenizer:
    kind = model.get("tokenizer.ggml.model", str, "none")
    if kind == "gpt2":
        family = model.get("tokenizer.ggml.pre", str, "") or "default"
        return CHARACTER_FAMILIES[family](model) if family in CHARACTER_FAMILIES else BytePairs(model, family)
    if kind == "llama":
        return SentencePiece(model)
    if kind == "gemma4":
        return Gemma(model)
    fault = "has no tokenizer" if kind in ("none", "no_vocab") else f"has a {kind!r} tokenizer, which is not supported"
    raise UnsupportedModelError(f"{model.paths[0]} {fault}. It can be measured and tuned; for text, choose another.")
