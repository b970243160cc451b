from dataclasses import replace

import pytest

from rigtune import InputError, Settings
from rigtune.engine.base.events import ignore
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.bench import Bench
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import SYNTHETIC_KEY, open_model
from rigtune.engine.tuning.preparation import prepare
from rigtune.engine.tuning.request import TuningRequest
from support.caching import open_runner
from support.gpus import GIB, MIB, emulating
from support.models import random_model

UNUSABLE_BYTES = 160 * MIB  # the emulated context, and the margin
START = Settings(threads=1, context=1024, batch=64)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Four layers, each with 0.75 MiB of dense weights and 24 MiB of experts."""
    model = random_model("qwen3moe", width=256, hidden=256, experts=32, layers=4)
    return model.write(tmp_path_factory.mktemp("moe") / "m.gguf")


def tried(model, kind, start=START, report=ignore, **changes):
    (space,) = prepare(model, TuningRequest(embedded=start), read_topology(), report).spaces
    return [
        found for stage in space.stages() if stage.kind == kind for found in stage.vary(replace(space.start, **changes))
    ]


@pytest.mark.parametrize(
    ("spare_mib", "expected"),
    [
        (400, [("all", "100%"), ("all", "off"), ("2", "off"), ("0", "off")]),
        (60, [("all", "off"), ("2", "off"), ("0", "off")]),
        (1, [("0", "off")]),
    ],
)
def test_layer_counts_are_those_that_fit(path, spare_mib, expected):
    with emulating(UNUSABLE_BYTES + spare_mib * MIB):
        assert [(one.gpu_layers, one.expert_cache) for one in tried(open_model(path), "GPU")] == expected


def test_cache_sizes_go_down_from_what_is_left_and_need_real_routing(path):
    model = open_model(path)
    with emulating(UNUSABLE_BYTES + 60 * MIB):
        sizes = [one.expert_cache for one in tried(model, "expert cache", gpu_layers="all", stream_from="off")]
        half, quarter = (int(size.removesuffix("KiB")) * 1024 for size in sizes[2:4])
        assert sizes[:2] + sizes[4:] == ["auto", "off", "10%"] and 15 * MIB < half == 2 * quarter < 30 * MIB
        model.metadata[SYNTHETIC_KEY] = True
        assert not tried(model, "expert cache", gpu_layers="all")


def test_each_card_is_tried_alone_and_favoured_by_its_address(path):
    with emulating(GIB, GIB):
        splits = [(one.gpus, one.gpu_split) for one in tried(open_model(path), "GPU split", gpu_layers="all")]
        assert splits == [(None, None), ("0000:ab:00.0", None), (None, "2,1"), ("0000:ac:00.0", None), (None, "1,2")]
        assert not tried(open_model(path), "GPU split")


def test_a_card_is_sized_by_its_own_memory_whatever_nvml_calls_it(path, monkeypatch):
    with emulating(GIB, UNUSABLE_BYTES + MIB):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
        assert [one.gpu_layers for one in tried(open_model(path), "GPU")] == ["0"]


def test_streaming_is_tried_at_the_lengths_that_the_test_prompt_reaches(path):
    with emulating(GIB):
        streams = [(one.batch, one.stream_from) for one in tried(open_model(path), "offloading", gpu_layers="all")]
        assert streams == [(512, "512"), (256, "256"), (64, "off")]
        assert not tried(open_model(path), "offloading", gpu_layers="all", expert_cache="100%")


def test_an_old_card_is_left_out_of_a_tune_unless_it_was_asked_for(path):
    with emulating(GIB, capability=(5, 2)):
        notices = []
        assert not tried(open_model(path), "GPU", report=notices.append)
        assert any("No GPU is tried" in getattr(notice, "message", "") for notice in notices)
        with pytest.raises(InputError, match="capability"):
            tried(open_model(path), "GPU", replace(START, gpu_layers="all"))


def test_a_loaded_model_takes_another_size_and_is_measured_warm(chat_model):
    with emulating(GIB) as machine, open_runner(chat_model) as runner:
        runner.rearrange(Settings(expert_cache="100%"))
        bench, policy = Bench(runner, Workload(8, 32), ignore), runner.expert_cache.policy
        hits, uploads = policy.hits.sum(), policy.uploads
        bench.measure(1)
        assert policy.hits.sum() - hits > 100 and policy.uploads - uploads < 2
        runner.rearrange(Settings())
        assert not machine.cards[0].memory.sizes
