import pytest

from rigtune import Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.base.events import ignore
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.bench import Bench
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import SYNTHETIC_KEY, open_model
from rigtune.engine.telemetry.readings import GpuReading
from rigtune.engine.telemetry.sources.nvml import Nvml
from rigtune.engine.tuning.embedded import cache_sizes as sizing
from rigtune.engine.tuning.preparation import prepare
from rigtune.engine.tuning.request import TuningRequest
from support.caching import open_runner
from support.gpus import GIB, emulating


@pytest.fixture
def model(chat_model, monkeypatch):
    """It is taken to have 20 GiB of experts, beside a GPU with 8 GiB to spare."""
    monkeypatch.setattr(Nvml, "read", lambda self: [GpuReading(0, "", "", 2**29, 10 * 2**30)])
    monkeypatch.setattr(sizing, "expert_bytes", lambda mixtures: 20 * 2**30)
    return open_model(chat_model)


def test_sizes_are_swept_and_judged_on_prompts_too(model):
    (space,) = prepare(model, TuningRequest(embedded=Settings()), read_topology(), ignore).spaces
    (stage,) = (stage for stage in space.stages() if stage.kind == "expert cache")
    assert [tried.expert_cache for tried in stage.vary(space.start)] == ["off", "10%", "2048MiB", "4096MiB", "8192MiB"]
    assert stage.phases is None


def test_synthetic_routing_leads_to_no_size(model):
    model.metadata[SYNTHETIC_KEY], notices = True, []
    assert sizing.cache_sizes(model, build_plan(model), Settings(), notices.append) == ()
    assert "synthetic" in notices[0].message


def test_a_loaded_model_takes_another_size_and_is_measured_warm(chat_model):
    with emulating(GIB) as machine, open_runner(chat_model) as runner:
        runner.rearrange(Settings(expert_cache="100%"))
        bench, policy = Bench(runner, Workload(8, 32), ignore), runner.expert_cache.policy
        hits, uploads = policy.hits.sum(), policy.uploads
        bench.measure(1)
        assert policy.hits.sum() - hits > 100 and policy.uploads - uploads < 2
        runner.rearrange(Settings())
        assert not machine.cards[0].memory.sizes
