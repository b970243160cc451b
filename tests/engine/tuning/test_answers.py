"""The embedded engine's part in comparing answers."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from rigtune import Settings
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import load_tokenizer
from rigtune.engine.tuning import answers
from rigtune.engine.tuning.embedded.predictions import predictions_of


def test_the_divergence_of_a_quantised_cache_is_just_below_that_of_all_logits(chat_model):
    model = open_model(chat_model)
    tokens = load_tokenizer(model).encode(answers.compared_text())[:61]
    predictions = []
    exact = []
    for kv_type in ("f16", "q8_0"):
        with Runner(model, Settings(threads=1, context=64, kv_type=kv_type)) as runner:
            predictions.append(predictions_of(runner))
            logits = runner.evaluate(runner.sequences.acquire(), tokens, outputs=31)
            exact.append(softmax(logits.astype(np.float64), axis=1))
    change = answers.compare("KV type q8_0", *predictions)
    divergence = entropy(*exact, axis=1).mean()
    assert 0.5 * divergence < change.kl_divergence <= divergence
    assert change.same_top_share == pytest.approx(np.mean(exact[0].argmax(1) == exact[1].argmax(1)))
