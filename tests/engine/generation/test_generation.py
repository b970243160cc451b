import pytest

from rigtune import Settings
from rigtune.engine.base.events import ignore
from rigtune.engine.generation.generator import Generator, Question
from rigtune.engine.generation.sampling import Sampling
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import load_tokenizer
from support.models import reference, sentencepiece_vocabulary, some_tokens
from support.variants import variant

BOS = 1


def converse(model, tmp_path, prompts, context):
    """Answer each prompt with the last one's context and afresh, and return the tokens that were reused."""
    words = sentencepiece_vocabulary([])
    model.metadata |= {key: value[:256] if isinstance(value, list) else value for key, value in words.items()}
    file = open_model(model.write(tmp_path / "m.gguf"))
    settings, tokenizer, reused = Settings(context=context, batch=64), load_tokenizer(file), []
    with Runner(file, settings) as runner, Runner(file, settings) as fresh:
        generator = Generator(runner, tokenizer, reuses_prefixes=True)
        for prompt in prompts:
            question, before = Question(prompt, Sampling(0), limit=4), runner.prompt_tokens + runner.decode_tokens
            answer = generator.answer(question, ignore)
            evaluated = runner.prompt_tokens + runner.decode_tokens - before - answer.decoded_tokens
            assert evaluated == len(prompt) - answer.reused_tokens
            assert answer.text == Generator(fresh, tokenizer).answer(question, ignore).text
            reused.append(answer.reused_tokens)
    return reused


@pytest.mark.parametrize(("name", "expected"), [("qwen3", [2000, 2044, 1000]), ("qwen4exp", [2000, 2040, 0])])
def test_the_next_turn_evaluates_only_what_is_new(name, expected, tmp_path):
    history = some_tokens(2000)
    first, second = [*history, BOS, 5, 6], [*history, 9, *some_tokens(39), BOS, 5, 6, 7, 8]
    prompts = [first, second, second, [*history[:1000], 7, 7]]
    assert converse(reference(name)[0], tmp_path, prompts, 2100) == [0, *expected]


def test_a_window_whose_past_is_overwritten_starts_again(tmp_path):
    model, tokens = variant("small_gemma")
    assert converse(model, tmp_path, [tokens, tokens[:4200], tokens[:100]], 4400) == [0, 4199, 0]
