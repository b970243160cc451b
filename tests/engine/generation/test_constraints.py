"""Random logits stand for a model that has no wish to follow the grammar."""

import json
import math

import jsonschema
import numpy as np
import pytest

from rigtune.engine.generation.constraints import Constrainer, GrammarError
from rigtune.engine.generation.sampling import Sampler, Sampling
from rigtune.engine.model.file import open_model
from rigtune.engine.text.tokenizer import load_tokenizer
from support.models import Model, sentencepiece_vocabulary

WORDS = ["▁", '{"', '":', "name", "▁name", "true", "12", '"}']
VOCABULARY = 259 + len(WORDS) + 5  # an output matrix may have more rows than there are tokens
END = 2
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "größe": {"type": "integer", "minimum": 3, "maximum": 99},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "maxItems": 2},
    },
    "required": ["name", "größe", "tags"],
    "additionalProperties": False,
    "$defs": {"tag": {"enum": ["€", None, True]}},
}


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    path = Model("llama", sentencepiece_vocabulary(WORDS)).write(tmp_path_factory.mktemp("v") / "v.gguf")
    return load_tokenizer(open_model(path))


def written(tokenizer, constraint, sampling):
    sampler = Sampler(sampling, [constraint])
    random = np.random.default_rng(sampling.seed)
    text = b""
    while (token := sampler.choose(random.normal(size=VOCABULARY).astype(np.float32))) != END:
        assert tokenizer.bytes_of(token) and len(text) < 1000
        text += tokenizer.bytes_of(token)
    return text.decode()


def test_every_answer_fits_the_schema(tokenizer):
    constraint = Constrainer(tokenizer, VOCABULARY).compile(f"start: %json {json.dumps(SCHEMA)}")
    texts = {written(tokenizer, constraint.copy(), Sampling(seed=seed)) for seed in range(20)}
    assert len(texts) == 20
    for text in texts:
        jsonschema.validate(json.loads(text), SCHEMA)


def test_a_grammar_counts_for_more_than_a_ban(tokenizer):
    constraint = Constrainer(tokenizer, VOCABULARY).compile('start: "name"')
    bans = dict.fromkeys(range(VOCABULARY), -math.inf)
    assert written(tokenizer, constraint, Sampling(seed=0, biases=bans)) == "name"


def test_a_schema_that_cannot_be_enforced_is_refused_with_its_keyword(tokenizer):
    with pytest.raises(GrammarError, match="uniqueItems"):
        Constrainer(tokenizer, VOCABULARY).compile('start: %json {"type": "array", "uniqueItems": true}')
