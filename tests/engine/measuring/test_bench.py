import itertools
import time

import pytest

from rigtune import Settings
from rigtune.engine.base.events import ignore
from rigtune.engine.measuring.bench import Bench
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from support.machines import made_up_machine
from support.variants import ALL_MODELS, model_file


@pytest.mark.parametrize("name", ALL_MODELS)
def test_decoding_counts_a_token_of_every_sequence(name, monkeypatch):
    with Runner(open_model(model_file(name)), Settings(context=16, batch=4, parallel=3, threads=1)) as runner:
        bench = Bench(runner, Workload(prompt_tokens=8, decode_tokens=2, depth=5), ignore)
        before = dict(runner.evaluated_tokens)
        monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)  # every run takes a second
        speeds = bench.measure(repeats=2)
        assert {phase: count - before[phase] for phase, count in runner.evaluated_tokens.items()} == {
            "prompt": 16,
            "decode": 12,
        }
        assert runner.sequences.usage().tokens == 3 * 7
    assert (speeds.prompt_runs, speeds.decode_runs) == ([8, 8], [6, 6])


def test_sequences_that_decode_together_read_dense_weights_once(chat_model):
    def bytes_per_token(parallel):
        with Runner(open_model(chat_model), Settings(parallel=parallel)) as runner:
            costs = Bench(runner, Workload(0, 4), ignore).measure(1, breakdown=True).breakdown["decode"]
        return {cost.name: cost.read_bytes for cost in costs}

    alone, together = bytes_per_token(1), bytes_per_token(4)
    assert together["output"] == alone["output"] / 4 > 0
    assert together["attention"] == alone["attention"] > 0
    assert alone["expert down"] / 4 < together["expert down"] < alone["expert down"]  # their tokens differ


@pytest.mark.parametrize(("name", "evaluated"), [("small_gemma", 256), ("qwen35", 256), ("qwen4exp", 700)])
def test_a_depth_of_copies_is_read_like_a_real_one(name, evaluated, pretend):
    def bytes_read(copies_depth):
        settings = Settings(context=800, batch=64, threads=3)
        with Runner(open_model(model_file(name)), settings, topology=made_up_machine(cpu_quota=1.0)) as runner:
            bench = Bench(runner, Workload(0, 2, depth=700), ignore, copies_depth)
            assert runner.evaluated_tokens["prompt"] == (evaluated if copies_depth else 700)
            return {cost.name: cost.read_bytes for cost in bench.measure(1, breakdown=True).breakdown["decode"]}

    assert bytes_read(copies_depth=True) == bytes_read(copies_depth=False)
