"""A failure in the middle of a batch ends it, and frees the cards."""

import pytest

from rigtune import RigtuneError
from rigtune.engine.runtime.batch import Pass
from support.caching import open_runner
from support.forward import worst_nmse
from support.gpus import GIB, emulating
from support.models import reference
from support.variants import model_file


@pytest.mark.parametrize("tokens", [1, 20])
@pytest.mark.parametrize("failing", [0, 1])
def test_a_driver_error_in_mid_batch_names_the_card_and_hangs_nothing(failing, tokens):
    with emulating(GIB, GIB) as machine, open_runner(model_file("gpt-oss"), gpu_layers="all") as runner:
        sequence = runner.sequences.acquire()
        runner.evaluate(sequence, [1, 2, 3])
        machine.cards[failing].fails_after = 5
        for _ in range(2):
            with pytest.raises(RigtuneError, match=rf"GPU {failing} \(.*LAUNCH_FAILED.*loaded again"):
                runner.evaluate(sequence, [4] * tokens)


def test_an_interrupt_before_the_cpu_has_done_its_part_leaves_no_gpu_waiting(monkeypatch):
    _, tokens, expected = reference("qwen3moe")

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with emulating(GIB, GIB), open_runner(model_file("qwen3moe"), gpu_layers="all") as runner:
        sequence = runner.sequences.acquire()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(runner.pools[Pass.PROMPT], "run", interrupt)
            runner.evaluate(sequence, tokens)
        assert worst_nmse(runner.evaluate(sequence, tokens, len(tokens)), expected) <= 1e-4
