"""Strict calls and the budget for reasoning, in every family's format, over a vocabulary of bytes."""

import numpy as np
import pytest
from gguf.constants import TokenType

from rigtune.engine.generation.constraints import Constrainer
from rigtune.engine.generation.sampling import Sampler, Sampling
from rigtune.engine.generation.triggers import ReasoningBudget, StrictCalls
from rigtune.engine.model.file import open_model
from rigtune.engine.text.formats import FORMATS, ToolCall, Words
from rigtune.engine.text.tokenizer import load_tokenizer
from support.models import Model, sentencepiece_vocabulary

# DeepSeek's tags, which SentencePiece cannot spell in bytes.
WHOLE = sorted({piece for kind in FORMATS for piece in kind("").tokens if "▁" in piece})
VOCABULARY = 260 + len(WHOLE)
END = 2
TOOLS = {"look": {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}}


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    metadata = sentencepiece_vocabulary(["▁", *WHOLE]) | {"tokenizer.ggml.add_space_prefix": False}
    metadata["tokenizer.ggml.token_type"][-len(WHOLE) :] = [TokenType.USER_DEFINED.value] * len(WHOLE)
    return load_tokenizer(open_model(Model("llama", metadata).write(tmp_path_factory.mktemp("v") / "v.gguf")))


def written(tokenizer, link, wanted=""):
    """What comes of a model that wants to write this text, and otherwise the highest token that it may."""
    sampler = Sampler(Sampling(temperature=0), [link])
    tokens = tokenizer.encode(wanted, add_bos=False)
    text = b""
    for position in range(500):
        logits = np.arange(VOCABULARY, dtype=np.float32)
        logits[tokens[position] if position < len(tokens) else END] = 1000
        token = sampler.choose(logits)
        if token == END:
            return text.decode()
        text += tokenizer.bytes_of(token)
    raise AssertionError(text)


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.__name__)
def test_a_strict_call_is_corrected_and_other_text_is_left_alone(tokenizer, kind):
    format = kind("")
    calls = Constrainer(tokenizer, VOCABULARY).compile(format.grammar("", TOOLS, several=False))
    mistaken = written(tokenizer, calls.copy()).replace("Oslo", "Oops")
    corrected = written(tokenizer, StrictCalls(tokenizer, format, "", calls), mistaken)
    assert ToolCall("look", '{"city": "Oslo"}') in format.reader("", TOOLS).feed(corrected, final=True)
    talk = 'I know {"name": "Oslo"} well.'
    assert written(tokenizer, StrictCalls(tokenizer, format, "", calls), talk) == talk


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.__name__)
def test_reasoning_is_closed_at_its_budget(tokenizer, kind):
    format = kind("")
    budget = ReasoningBudget(tokenizer, format, "", budget_tokens=len(format.tags.thought) + 3)
    text = written(tokenizer, budget, format.tags.thought + "abcde")
    assert text == f"{format.tags.thought}abc{format.tags.thought_end}"
    assert list(format.reader("", {}).feed(text, final=True)) == [Words("reasoning_content", "abc")]
