import numpy as np
import pytest

from rigtune import InputError, RigtuneError
from rigtune.engine.generation.sampling import Sampler, Sampling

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


def test_a_seed_repeats_its_draws():
    assert draws(40, seed=1) == draws(40, seed=1) != draws(40, seed=2)


@pytest.mark.parametrize("rules", [{"temperature": -1}, {"temperature": np.nan}, {"top_p": 2}, {"seed": -1}])
def test_bad_rules_are_named(rules):
    with pytest.raises(InputError, match=next(iter(rules))):
        Sampling(**rules)


def test_damaged_weights_are_not_sampled():
    with pytest.raises(RigtuneError, match="not a number"):
        Sampler(Sampling()).choose(np.array([0, np.nan], np.float32))
