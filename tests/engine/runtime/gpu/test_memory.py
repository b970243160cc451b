"""What each device holds, against what the emulated driver gave out."""

import os

import pytest

from rigtune import InputError, Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.base.errors import NotEnoughMemoryError
from rigtune.engine.cuda.cards import choose_cards
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.model.file import open_model
from rigtune.engine.model.layouts import repacked_bytes
from rigtune.engine.runtime.gpu.layout import Room
from rigtune.engine.runtime.memory_plan import plan_memory
from rigtune.engine.runtime.runner import Runner
from support.gpus import GIB, MIB, emulating
from support.machines import made_up_machine
from support.models import random_model
from support.variants import model_file

UNUSABLE_BYTES = 160 * MIB  # the emulated context, and the margin


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Six layers, each with 0.75 MiB of dense weights and 6 MiB of experts."""
    sizes = {"width": 256, "hidden": 256, "experts": 8, "layers": 6}
    return open_model(random_model("qwen3moe", **sizes).write(tmp_path_factory.mktemp("moe") / "m.gguf"))


def planned(model, *free_bytes, **settings):
    arrangement = arrange(made_up_machine(), Settings(threads=1, **settings))
    return plan_memory(
        build_plan(model), arrangement, FreeMemory(64 * GIB, {}), [Room("", free) for free in free_bytes]
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"gpu_layers": "all"},
        {"gpu_layers": 3, "expert_cache": "auto", "kv_type": "q8_0"},
        {"gpu_layers": "auto", "parallel": 3},
        {"expert_cache": "20%"},
    ],
    ids=str,
)
def test_the_account_is_what_the_driver_gives_out(model, settings):
    with emulating(GIB, GIB // 2) as machine, Runner(model, Settings(threads=1, **settings)) as runner:
        allocated = [card.memory.used_bytes for card in machine.cards]
        assert [account.total_bytes for account in runner.layout.accounts.values()] == allocated
    predicted = planned(model, *(card.vram_bytes - 32 * MIB for card in machine.cards), **settings)
    assert [account.total_bytes for account in predicted.accounts.values()] == allocated


def test_the_host_holds_only_what_it_computes(model):
    def host_bytes(**settings):
        with emulating(GIB), Runner(model, Settings(threads=1, context=128, **settings)) as runner:
            return sum(home.size_bytes for home in runner.weights.home_layouts)

    products = list(build_plan(model).products())
    expert_bytes = sum(repacked_bytes(matrix) for op, matrix in products if op.routing)
    assert host_bytes() == sum(repacked_bytes(matrix) for _, matrix in products)
    assert host_bytes(gpu_layers="all") == host_bytes(gpu_layers="all", expert_cache="50%") == expert_bytes
    assert host_bytes(gpu_layers="auto") == host_bytes(gpu_layers="all", expert_cache="100%") == 0


def test_auto_takes_the_most_that_fits(model):
    settings = {"gpu_layers": "auto", "expert_cache": "auto", "batch": 16}
    layouts = [planned(model, (128 + spare) * MIB, **settings) for spare in (1, 20, 50, 80, 1000)]
    assert all(layout.fits for layout in layouts)
    assert [len(layout.division.layer_gpus) for layout in layouts] == [0, 5, 6, 6, 6]
    assert not planned(model, 148 * MIB, **settings | {"gpu_layers": 6}).fits
    assert [layout.is_resident for layout in layouts] == [False, False, False, True, True]
    assert [layout.pool.context for layout in layouts[1:]] == [4096, 8192, 8192, 8192]
    assert layouts[2].banks and 0 <= layouts[2].spare_bytes(0) <= 4 * MIB


def test_streaming_that_was_not_asked_for_gives_way_to_the_layers(model):
    settings = {"gpu_layers": "all", "context": 256, "batch": 64}
    roomy = planned(model, GIB, **settings)
    tight = planned(model, 128 * MIB + planned(model, 0, **settings).accounts[0].total_bytes, **settings)
    assert (roomy.stream_from, tight.stream_from, tight.fits) == (64, None, True)


def test_layers_are_dealt_by_free_memory_or_as_asked(model):
    def counts(*free_bytes, **settings):
        gpus = list(planned(model, *free_bytes, gpu_layers="all", **settings).division.layer_gpus.values())
        assert gpus == sorted(gpus)
        return [gpus.count(gpu) for gpu in range(len(free_bytes))]

    assert counts(8 * GIB, 8 * GIB) == [3, 3]
    assert counts(16 * GIB, 8 * GIB) == [4, 2]
    assert counts(16 * GIB, 8 * GIB, gpu_split="1,5") == [1, 5]
    assert counts(GIB, GIB, GIB, gpu_split="1,0,1") == [3, 0, 3]


def test_a_layer_stays_with_the_kv_cache_that_it_borrows():
    division = planned(open_model(model_file("small_gemma")), GIB, gpu_layers=3).division
    assert set(division.layer_gpus) == {5, 7}


@pytest.mark.parametrize(
    ("machine", "settings", "kind", "cause"),
    [
        ({}, {"gpu_layers": "all", "context": 8192}, NotEnoughMemoryError, "GPU 0 .* has 138.0 MiB free.*--gpu-layers"),
        ({}, {"expert_cache": "100%"}, NotEnoughMemoryError, "of cached experts.*Lower --expert-cache"),
        ({"driver_version": 11040}, {"gpu_layers": "auto"}, InputError, "for CUDA 11.4.*515"),
        ({"capability": (5, 2)}, {"gpu_layers": 1}, InputError, "capability 5.2, and 6.1 is needed"),
        ({}, {"gpu_layers": 1, "gpus": "3"}, InputError, "no GPU 3"),
        ({}, {"gpu_layers": 1, "gpu_split": "1,1"}, InputError, "one share for each of GPU 0"),
    ],
)
def test_what_cannot_work_is_refused_by_name(model, machine, settings, kind, cause):
    with emulating(UNUSABLE_BYTES + 10 * MIB, **machine), pytest.raises(kind, match=cause):
        Runner(model, Settings(**settings))


def test_a_card_that_others_fill_is_named(model):
    with emulating(GIB) as machine:
        machine.cards[0].others_bytes = GIB - MIB
        with pytest.raises(NotEnoughMemoryError, match=r"GPU 0 \(Emulated GPU at 0000:ab:00.0\) is filled by other"):
            Runner(model, Settings(gpu_layers=1))
        machine.cards[0].others_bytes = GIB - 40 * MIB
        with pytest.raises(NotEnoughMemoryError, match="ran out of memory"):
            Runner(model, Settings(gpu_layers="all", memory_check=False))


def test_cards_are_named_by_number_address_or_uuid_among_those_that_are_visible(monkeypatch):
    with emulating(GIB, GIB, GIB) as machine:
        uuids = [f"GPU-{card.uuid}" for card in machine.cards]

        def chosen(gpus):
            return [uuids.index(card.uuid) for card in choose_cards(Settings(gpus=gpus).gpus)]

        assert chosen(None) == chosen("0-2") == [0, 1, 2]
        assert chosen(f"00000000:AD:00.0, ab:00.0,{uuids[1][:12].upper()}") == [2, 0, 1]
        assert "CUDA_DEVICE_ORDER" not in os.environ
    with emulating(GIB, GIB, GIB):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
        assert chosen(None) == chosen("0") == [2]
        with pytest.raises(InputError, match=r"no GPU 0000:ab:00\.0"):
            chosen("ab:00.0")


def test_with_no_gpu_auto_runs_on_the_cpu_and_a_number_is_refused(model, monkeypatch):
    with emulating(GIB):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        events = []
        with Runner(model, Settings(gpu_layers="auto", expert_cache="auto"), events.append) as runner:
            assert not runner.gpus.members
        assert any("runs on the CPU" in getattr(event, "message", "") for event in events)
        with pytest.raises(InputError, match="leave out --gpu-layers"):
            Runner(model, Settings(gpu_layers=1))
