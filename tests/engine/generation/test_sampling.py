import random

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from rigtune import InputError, RigtuneError
from rigtune.engine.generation.defaults import default_sampling
from rigtune.engine.generation.logprobs import logprob_of
from rigtune.engine.generation.sampling import Sampler, Sampling
from rigtune.engine.model.file import open_model
from support.models import Model

LOGITS = np.log([0.15, 0.5, 0.05, 0.3]).astype(np.float32)
UNFILTERED = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 0}


def draws(count, **rules):
    sampler = Sampler(Sampling(**UNFILTERED | rules))
    return [sampler.choose(LOGITS) for _ in range(count)]


@pytest.mark.parametrize(
    ("rules", "odds"),
    [
        ({}, [15, 50, 5, 30]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [15**2, 50**2, 5**2, 30**2]),
        ({"top_k": 2}, [0, 50, 0, 30]),
        ({"top_p": 0.81}, [15, 50, 0, 30]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"min_p": 0.4}, [0, 50, 0, 30]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_odds(rules, odds):
    shares = np.bincount(draws(3000, **rules), minlength=4) / 3000
    np.testing.assert_allclose(shares, np.divide(odds, sum(odds)), atol=0.025)
    assert ((shares > 0) == (np.array(odds) > 0)).all()


def greedy(logits, count, **rules):
    sampler = Sampler(Sampling(temperature=0, **rules))
    return [sampler.choose(np.array(logits, np.float32)) for _ in range(count)]


@pytest.mark.parametrize(
    ("logits", "rules", "expected"),
    [
        ([3, 2.5, 1.2], {"presence_penalty": 2}, [0, 1, 2, 0, 0]),  # once, however often a token came
        ([3, 2.5, 1.2], {"frequency_penalty": 1}, [0, 1, 0, 1, 2]),  # 3, 2.5, 2, 1.5, and then 1.2 leads
        ([3, 2.5, 1.2], {"presence_penalty": 1, "frequency_penalty": 1}, [0, 1, 2, 0, 1]),
        ([3, 2.5, 1.2], {"presence_penalty": -2}, [0, 0, 0, 0, 0]),
        ([3, 2.5, 1.2], {"repeat_penalty": 2}, [0, 1, 0, 0, 0]),  # a positive logit is divided, and only once
        ([-1, -1.5, -2.5], {"repeat_penalty": 2}, [0, 1, 0, 0, 0]),  # a negative one is multiplied
        ([3, 2.5, 1.2], {"biases": {2: 3}, "repeat_penalty": 2}, [2, 0, 1, 2, 2]),  # the bias comes first
    ],
)
def test_penalties_follow_the_formulas_of_openai_and_llama_cpp(logits, rules, expected):
    assert greedy(logits, 5, **rules) == expected


def test_the_repeat_penalty_forgets_after_64_tokens():
    assert greedy(200 - np.arange(100), 67, repeat_penalty=100) == [*range(65), 0, 1]


@pytest.mark.parametrize(("window", "expected"), [(0, [0] * 5), (2, [0, 1, 2, 0, 1]), (-1, [0, 1, 2, 3, 4])])
def test_the_repeat_penalty_takes_another_window(window, expected):
    assert greedy(200 - np.arange(100), 5, repeat_penalty=100, repeat_window=window) == expected


def test_logprobs_are_the_log_softmax():
    logits = np.random.default_rng(0).normal(90, 3, size=5000).astype(np.float32)
    expected = log_softmax(logits.astype(np.float64))
    noted = logprob_of(7, logits, alternatives=3)
    assert [other.token for other in noted.alternatives] == np.argsort(-logits)[:3].tolist()
    for entry in (noted, *noted.alternatives):
        assert entry.logprob == pytest.approx(expected[entry.token], abs=1e-4)


def test_a_file_gives_the_defaults_and_what_cannot_be_followed_is_said(tmp_path):
    given = {"temp": 0.6, "top_k": -1, "top_p": 7.0, "min_p": 0, "penalty_repeat": 1.1, "penalty_last_n": 256}
    given |= {"mirostat": 2, "xtc_probability": 0.0, "sequence": "temperature;top_k"}
    metadata = {f"general.sampling.{key}": value for key, value in given.items()}
    metadata["tokenizer.ggml.suppress_tokens"] = [3, 10, -1]
    notices = []
    sampling = default_sampling(open_model(Model("llama", metadata).write(tmp_path / "m.gguf")), 10, notices.append)
    assert sampling == Sampling(0.6, top_k=0, min_p=0, repeat_penalty=1.1, repeat_window=256, biases={3: -np.inf})
    named = [notice.message.split()[2].removeprefix("general.sampling.") for notice in notices]
    assert named == ["top_p", "mirostat", "sequence"]


def test_the_callers_logits_are_left_as_they_are():
    logits = LOGITS.copy()
    Sampler(Sampling(biases={0: 5})).choose(logits)
    np.testing.assert_array_equal(logits, LOGITS)


def plain_draw(logits, rules, chance):
    """The whole vocabulary, sorted, with each filter as llama.cpp's documentation gives it."""
    tokens = np.argsort(-logits, kind="stable")[: rules.top_k or None]
    shares = softmax(logits[tokens].astype(np.float64))
    tokens = tokens[(np.cumsum(shares) - shares < rules.top_p) & (shares >= rules.min_p * shares[0])]
    return tokens[np.searchsorted(np.cumsum(softmax(logits[tokens].astype(np.float64) / rules.temperature)), chance)]


@pytest.mark.parametrize("top_k", [0, 1, 40, 1024, 1025])
@pytest.mark.parametrize("best", ["scattered", "a stride apart", "in the last few"])
def test_a_large_vocabulary_gives_what_a_full_sort_does(top_k, best):
    logits = np.random.default_rng(top_k).normal(size=151_936).astype(np.float32)
    if best == "a stride apart":  # all in one of the groups whose peaks are taken
        logits[7::1024] += 5
    elif best == "in the last few":  # past the last whole group
        logits[-30:] += 5
    rules = Sampling(temperature=1.5, top_k=top_k, top_p=0.9, min_p=0.01, seed=3)
    sampler, chances = Sampler(rules), random.Random(3)
    drawn = [sampler.choose(logits) for _ in range(4)]
    assert drawn == [plain_draw(logits, rules, chances.random()) for _ in range(4)]


def test_a_seed_repeats_its_draws():
    assert draws(40, seed=1) == draws(40, seed=1) != draws(40, seed=2)


@pytest.mark.parametrize("rules", [{"temperature": -1}, {"temperature": np.nan}, {"top_p": 2}, {"seed": -1}])
def test_bad_rules_are_named(rules):
    with pytest.raises(InputError, match=next(iter(rules))):
        Sampling(**rules)


def test_damaged_weights_are_not_sampled():
    with pytest.raises(RigtuneError, match="not a number"):
        Sampler(Sampling()).choose(np.array([0, np.nan], np.float32))
