"""The GPUs' share of a model: against what the emulated cards really allocate, and the rough share against that."""

from dataclasses import replace

import pytest

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import ignore
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.tuning.prediction.demand import demand_of
from rigtune.engine.tuning.prediction.predictor import Predictor
from rigtune.engine.tuning.prediction.rates import calibration
from rigtune.engine.tuning.prediction.rates.known import remembered_rates
from rigtune.engine.tuning.prediction.rates.learning import with_cards_measured
from rigtune.engine.tuning.prediction.trials import Trials
from support.commands import events_in_process
from support.gpus import GIB, emulating
from support.predicting import made_up_rates, remember, write_header


@pytest.fixture(autouse=True)
def known_rates(data_home):
    remember(made_up_rates(read_topology()))


def predicted(*arguments):
    return events_in_process("predict", "--no-measure", *arguments)[-1]


def test_predicted_vram_is_what_loading_allocates(chat_model):
    with emulating(GIB, GIB) as machine:
        flags = ("--gpu-layers", "all", "--expert-cache", "50%", "--threads", "1")
        cards = predicted(chat_model, *flags)["memory"]["gpus"]["cards"]
        assert events_in_process("inspect", chat_model, *flags)[-1]["memory"]["gpus"]["cards"] == cards
        with Runner(open_model(chat_model), Settings(gpu_layers="all", expert_cache="50%", threads=1)):
            taken = [use["free_bytes"] - card.free_bytes for use, card in zip(cards, machine.cards, strict=True)]
    assert [use["total_bytes"] for use in cards] == pytest.approx(taken, rel=0.03)


@pytest.mark.parametrize(
    ("experts", "asked"),
    [
        (256, {"gpu_layers": "auto", "expert_cache": "auto"}),
        (32, {"gpu_layers": "auto"}),
        (256, {"gpu_layers": "20", "expert_cache": "10%"}),
        (0, {"gpu_layers": "auto"}),
    ],
)
def test_the_rough_share_is_near_the_engines_account(tmp_path, experts, asked):
    path = write_header(tmp_path / "m.gguf", "qwen3moe" if experts else "qwen3", layers=24, width=8192, experts=experts)
    model = open_model(path, header_only=True)
    settings = Settings(context=32768, kv_pool=32768, **asked)
    with emulating(*[16 * GIB] * (2 if experts else 1)):
        predictor = Predictor(remembered_rates(read_topology(), ignore), Trials(read_topology(), ignore))
        exact = predictor.exact_case(model, settings, Workload(), ignore)
        rough = predictor.case(demand_of(model), settings, Workload())
    assert rough.share.use.is_resident == exact.share.use.is_resident
    assert rough.share.stream_from == exact.share.stream_from or not experts or exact.share.use.is_resident
    assert rough.share.layers == pytest.approx(exact.share.layers, abs=1)
    assert rough.share.use.total_bytes == pytest.approx(exact.share.use.total_bytes, rel=0.08)


def test_a_streamed_prompt_is_bound_by_the_link(tmp_path):
    path = write_header(tmp_path / "m.gguf", layers=40, width=2048, experts=256)
    expert_bytes = demand_of(open_model(path, header_only=True)).expert_bytes
    with emulating(8 * GIB) as machine:
        address = f"{machine.cards[0].bus:02x}:00.0"
        found = predicted(path, "--gpu-layers", "all", "--gpus", address, "--stream-from", 64)
        too_much = predicted(path, "--gpu-layers", "all", "--expert-cache", "50%")
    link_tps = 512 / (expert_bytes / 31.5e9)  # PCIe 4 x16
    assert 0.9 * link_tps < found["prompt_tps"] < link_tps
    assert found["host_bytes_per_token"] == found["expert_bytes_per_token"]
    assert found["memory"]["gpus"]["short_bytes"] == 0 < too_much["memory"]["gpus"]["short_bytes"]


def test_without_a_gpu_auto_means_the_cpu_and_a_count_is_refused(chat_model):
    with emulating():
        automatic = predicted(chat_model, "--gpu-layers", "auto", "--expert-cache", "auto")
        assert automatic["decode_tps"] == predicted(chat_model)["decode_tps"]
        with pytest.raises(InputError, match="leave out --gpu-layers"):
            predicted(chat_model, "--gpu-layers", "all")


def test_a_measured_card_is_remembered_in_place_of_its_peak(monkeypatch):
    monkeypatch.setattr(calibration, "_CARD_WIDTH", 512)
    monkeypatch.setattr(calibration, "_CARD_LAYERS", 1)
    monkeypatch.setattr(calibration, "_ROUNDS", 1)
    monkeypatch.setattr(calibration, "_ON_A_CARD", Workload(2, 1))
    with emulating(GIB):
        rates = remembered_rates(read_topology(), ignore)
        (peak,) = rates.cards
        assert (peak.bytes_per_second, peak.is_measured) == (2 * 9000e6 * 384 / 8, False)
        measured = with_cards_measured(rates, ignore)
        assert measured.cards[0].bytes_per_second < peak.bytes_per_second  # it is emulated
        assert remembered_rates(read_topology(), ignore) == replace(rates, cards=measured.cards)
