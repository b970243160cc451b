"""The rules of tokenizers and templates. real_models/ compares whole vocabularies with llama.cpp."""

import json

import pytest
from gguf.constants import TokenType
from hypothesis import given, settings
from hypothesis import strategies as st

from rigtune import InputError
from rigtune.engine.model.file import open_model
from rigtune.engine.text.chat import ChatTemplate
from rigtune.engine.text.tokenizer import CHARACTER_FAMILIES, load_tokenizer
from rigtune.engine.text.word_splitting import WORD_SPLITTINGS
from support import pre_tokenizers
from support.models import Model, sentencepiece_vocabulary

MERGES = ["l l", "h e", "he ll", "Ġ hell", "1 2"]
PRINTED_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_PAIRS = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": [*map(chr, [*PRINTED_BYTES, *range(256, 324)]), *(m.replace(" ", "") for m in MERGES)],
    "tokenizer.ggml.merges": MERGES,
}
SENTENCEPIECE = sentencepiece_vocabulary([*"▁abc", "bc", "ab", "▁a"])


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return lambda metadata: open_model(Model("llama", metadata).write(tmp_path_factory.mktemp("v") / "v.gguf"))


@pytest.mark.parametrize(
    ("metadata", "text", "pieces"),
    [
        (BYTE_PAIRS, "hello hell12", "hell o Ġhell 12"),
        (BYTE_PAIRS, "lll\n", "ll l Ċ"),
        (BYTE_PAIRS | {"tokenizer.ggml.pre": "qwen2"}, "12", "1 2"),
        (BYTE_PAIRS | {"tokenizer.ggml.merges": ["l l", "e l", "l l"]}, "ell", "e ll"),
        (SENTENCEPIECE, "abc ab", "<s> ▁a bc ▁ ab"),
        (SENTENCEPIECE, "é</s>a", "<s> ▁ <0xC3> <0xA9> </s> ▁a"),
        (SENTENCEPIECE, "<s>a", "<s> ▁a"),
        (SENTENCEPIECE | {"tokenizer.ggml.add_bos_token": False}, "a", "▁a"),
    ],
)
def test_pieces(model_of, metadata, text, pieces):
    tokenizer = load_tokenizer(model_of(metadata))
    assert [tokenizer.piece_of(token) for token in tokenizer.encode(text)] == pieces.split()


def with_control_tokens(*pieces):
    vocabulary = sentencepiece_vocabulary(pieces)
    vocabulary["tokenizer.ggml.token_type"][-len(pieces) :] = [TokenType.CONTROL.value] * len(pieces)
    return vocabulary


def test_the_longest_control_token_is_matched(model_of):
    tokenizer = load_tokenizer(model_of(with_control_tokens("<a>", "<a>>")))
    assert [tokenizer.piece_of(token) for token in tokenizer.encode("<a>><a>")] == ["<s>", "<a>>", "<a>"]


@pytest.mark.parametrize(
    ("pieces", "ends", "printed"),
    [
        (["<|im_end|>", "<|end|>", "<think>"], {"</s>", "<|im_end|>", "<|end|>"}, b"<think>"),
        (["<|return|>", "<|end|>"], {"</s>", "<|return|>"}, b"<|end|>"),  # gpt-oss goes on after a message's end
        (["<|file_sep|>", "<|fim_middle|>"], {"</s>", "<|file_sep|>"}, b""),
    ],
)
def test_control_tokens_either_end_a_turn_or_are_printed_as_markup(model_of, pieces, ends, printed):
    tokenizer = load_tokenizer(model_of(with_control_tokens(*pieces)))
    assert set(map(tokenizer.piece_of, tokenizer.end_tokens)) == ends
    assert b"".join(map(tokenizer.bytes_of, tokenizer.encode("".join(pieces)))) == printed


def test_remembered_texts_give_the_same_tokens_and_are_bounded(model_of, monkeypatch):
    monkeypatch.setattr("rigtune.engine.text.tokenizer._REMEMBERED_CHARACTERS", 500)
    model = model_of(SENTENCEPIECE)
    tokenizer = load_tokenizer(model)
    texts = ["abc " * count + "</s>" + "ab" * count for count in (40, 50, 40, 90, 200, 40)]
    for text in texts:
        for most_tokens in (10, 1000, 10):
            expected = load_tokenizer(model).encode(text, most_tokens=most_tokens)
            assert tokenizer.encode(text, most_tokens=most_tokens) == expected
    assert 0 < sum(map(len, tokenizer._recent._tokens)) <= 500


def test_every_pre_tokenizer_gives_the_tokens_recorded_from_llama_cpp(model_of):
    over_bytes = model_of(pre_tokenizers.vocabulary_of("default"))
    checksums = {}
    for family in (*WORD_SPLITTINGS, *CHARACTER_FAMILIES):
        model = model_of(pre_tokenizers.vocabulary_of(family)) if family in CHARACTER_FAMILIES else over_bytes
        model.metadata["tokenizer.ggml.pre"] = family
        checksums[family] = pre_tokenizers.checksum(load_tokenizer(model).encode(pre_tokenizers.TEXT))
    assert checksums == json.loads(pre_tokenizers.RECORDING.read_text())


@pytest.mark.parametrize(("metadata", "prefix"), [(BYTE_PAIRS, ""), (SENTENCEPIECE, " ")])
def test_any_text_survives_a_round_trip(model_of, metadata, prefix):
    tokenizer = load_tokenizer(model_of(metadata))

    @settings(derandomize=True, database=None, deadline=None)
    @given(st.text(st.sampled_from("abchel12 \n") | st.characters(codec="utf-8", exclude_characters="▁<"), min_size=1))
    def check(text):
        assert b"".join(map(tokenizer.bytes_of, tokenizer.encode(text))).decode() == prefix + text

    check()


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({}, "has no tokenizer"),
        ({"tokenizer.ggml.model": "t5"}, "'t5' tokenizer"),
        (BYTE_PAIRS | {"tokenizer.ggml.pre": "novel"}, "pre-tokenizer 'novel'"),
        (SENTENCEPIECE | {"tokenizer.ggml.scores": [0.0]}, "scores does not match"),
    ],
)
def test_an_unusable_vocabulary_is_refused(model_of, metadata, cause):
    with pytest.raises(InputError, match=cause):
        load_tokenizer(model_of(metadata))


def render(model_of, template, content="hi"):
    model = model_of(SENTENCEPIECE | {"tokenizer.chat_template": template})
    return ChatTemplate(model, load_tokenizer(model)).render([{"role": "user", "content": content}])


def test_a_message_stays_text_in_a_template(model_of):
    template = "{{ bos_token }}{% generation %}{{ messages[0].content }}{% endgeneration %}{{ '<é>' | tojson }}"
    assert render(model_of, template, "{{ 1 + 1 }} & <b>") == '<s>{{ 1 + 1 }} & <b>"<é>"'


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('No users') }}", "No users"),
        ("{% if", "Check the messages"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ (messages[0].content * 10**9) | length }}", "512 MiB"),
        ("{{ messages[0].content * 10**7 }}", "characters"),
    ],
)
def test_a_failing_template_is_explained(model_of, template, cause):
    with pytest.raises(InputError, match=cause):
        render(model_of, template)
