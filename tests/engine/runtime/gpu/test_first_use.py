"""A card is compared with the CPU before a model depends on it."""

import inspect

import numpy as np
import pytest

from rigtune import RigtuneError
from rigtune.engine.cuda.kernels.buffers import Rows
from rigtune.engine.runtime.probes import trust
from support.caching import logits_of, open_runner
from support.gpus import GIB, emulating
from support.variants import model_file


@pytest.fixture(autouse=True)
def nothing_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(trust, "cache_directory", lambda: tmp_path)


def skewing(card, function_name):
    """Make a kernel's results 2% too large."""

    def spoil(kernel, cells):
        if kernel.function.__name__ == function_name:
            names = list(inspect.signature(kernel.function).parameters)
            assert kernel.function.__annotations__[names[-1]] is Rows
            first, end, address, stride_bytes, columns = (cells[at].value for at in (0, 1, -4, -3, -2))
            for row in range(first, end):
                card.memory.view(address + row * stride_bytes, 4 * columns, is_store=True).view(np.float32)[:] *= 1.02

    return spoil


@pytest.mark.parametrize("name", ["gpt-oss", pytest.param("qwen4exp", marks=pytest.mark.exhaustive)])
def test_probes_run_every_kernel_of_the_model_and_only_once(name):
    settings = {"gpu_layers": "all", "expert_cache": "30%", "stream_from": 8, "threads": 1}
    with emulating(GIB, probed=True) as machine:
        [card] = machine.cards
        open_runner(model_file(name), **settings).close()
        probed = set(card.launches)
        card.launches.clear()
        with open_runner(model_file(name), **settings) as runner:
            assert not card.launches
            logits_of(runner)
        assert set(card.launches) <= probed


def test_a_card_that_differs_is_refused_by_name_from_then_on_and_its_neighbour_is_not():
    with emulating(GIB, GIB, probed=True) as machine:
        machine.cards[1].spoils = skewing(machine.cards[1], "merge_splits")
        for _ in range(2):
            with pytest.raises(RigtuneError, match=r"GPU 1 \(Emulated GPU at 0000:ac:00.0\) differs .* f16 attention"):
                open_runner(model_file("llama"), gpu_layers="all", threads=1)
            machine.cards[1].spoils = None
        open_runner(model_file("llama"), gpu_layers="all", gpus="0", threads=1).close()
