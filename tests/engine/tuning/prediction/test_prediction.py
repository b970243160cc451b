"""Predictions on made-up machines, against arithmetic and against the engine's own account of memory."""

import shutil
import subprocess
import sys
from dataclasses import replace

import msgspec
import pytest

from rigtune.engine.architectures import build_plan
from rigtune.engine.base.events import ignore
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.memory.dimms import Dimm
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.memory.footprint import footprint
from rigtune.engine.telemetry.records import Records
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.prediction.demand import demand_of
from rigtune.engine.tuning.prediction.ordering import speed_predictor
from rigtune.engine.tuning.prediction.prediction import explained, prediction_of
from rigtune.engine.tuning.prediction.predictor import Predictor
from rigtune.engine.tuning.prediction.rates import calibration
from rigtune.engine.tuning.prediction.rates.cards import Card
from rigtune.engine.tuning.prediction.rates.known import CardRates, Rates, remembered_rates
from rigtune.engine.tuning.prediction.rates.learning import completed
from rigtune.engine.tuning.prediction.trials import Trials
from support.commands import refusal_of, result_of
from support.machines import made_up_machine
from support.models import DATA, REFERENCES, reference
from support.predicting import made_up_rates, remember, tuned, write_header

TWO_SOCKETS = made_up_machine(cores_per_l3=16)
RATES = made_up_rates(TWO_SOCKETS)
RTX_3090 = Card(0, "RTX 3090", 24 * 2**30, 936e9, 17e12)


def header(tmp_path, name="m", **shape):
    return open_model(write_header(tmp_path / f"{name}.gguf", **shape), header_only=True)


def predicted(model, rates=RATES, depth=0, **settings):
    predictor = Predictor(rates, Trials(rates.topology, ignore))
    case = predictor.case(demand_of(model), Settings(**{"placement": "row-split"} | settings), Workload(depth=depth))
    return explained(prediction_of(case, model.fingerprint, predictor), case)


def test_the_limit_is_bandwidth_over_what_a_token_reads(tmp_path):
    model = header(tmp_path, layers=24, width=4096)
    found = predicted(model)
    assert found.limit_decode_tps == pytest.approx(100e9 / build_plan(model).active_bytes_per_token, rel=0.01)
    assert 0.97 * found.limit_decode_tps < found.decode_tps < found.limit_decode_tps
    kv_bytes = 24 * 30_000 * 2 * 2 * (128 * 2 + 4)  # keys and values of two heads, each with its step
    deep = predicted(model, depth=30_000)
    assert deep.host_bytes_per_token - found.host_bytes_per_token == kv_bytes
    assert deep.decode_tps < found.decode_tps and deep.prompt_tps < found.prompt_tps


@pytest.mark.parametrize(
    ("settings", "bytes_per_second"),
    [
        ({"placement": "mirror"}, 100e9),
        ({"nodes": "1"}, 50e9),
        ({"placement": "interleave"}, 1 / (0.25 / 50e9 + 0.25 / 20e9)),
    ],
)
def test_placement_decides_the_bandwidth(tmp_path, settings, bytes_per_second):
    assert predicted(header(tmp_path), **settings).bytes_per_second == pytest.approx(bytes_per_second)


def test_decoding_levels_off_with_threads_and_prompts_do_not(tmp_path):
    model = header(tmp_path, architecture="qwen3", experts=0)
    two, sixteen, all_cores = (predicted(model, threads=threads) for threads in (2, 16, 32))
    assert two.decode_tps < 0.55 * all_cores.decode_tps
    assert sixteen.decode_tps > 0.95 * all_cores.decode_tps
    assert sixteen.prompt_tps < 0.6 * all_cores.prompt_tps


def test_sequences_share_dense_weights_more_than_experts(tmp_path):
    def gain(model):
        return predicted(model, parallel=4).decode_tps / predicted(model).decode_tps

    assert 1 < gain(header(tmp_path, experts=64)) < 2 < gain(header(tmp_path, architecture="qwen3", experts=0)) < 4


@pytest.mark.parametrize("name", REFERENCES)
def test_memory_agrees_with_the_engines_own_account(tmp_path, name):
    model = open_model(reference(name)[0].write(tmp_path / "m.gguf"))
    predictor = Predictor(RATES, Trials(TWO_SOCKETS, ignore))
    case = predictor.case(demand_of(model), Settings(placement="mirror", context=16384, parallel=2), Workload())
    memory = prediction_of(case, "", predictor).memory
    needed = footprint(build_plan(model), case.arrangement)
    assert memory.weight_bytes == needed.weight_bytes
    assert memory.kv_bytes == pytest.approx(needed.kv_bytes, rel=0.02)


def test_a_mirror_that_outgrows_its_nodes_does_not_fit(tmp_path):
    model = header(tmp_path, layers=60, width=4096, experts=256)
    assert TWO_SOCKETS.nodes[0].memory_bytes < model.tensor_bytes < 1.9 * TWO_SOCKETS.nodes[0].memory_bytes
    assert predicted(model).memory.fits
    assert not predicted(model, placement="mirror").memory.fits
    assert not predicted(model, replace(RATES, memory_limit_bytes=2**30)).memory.fits


def test_a_model_that_only_llama_cpp_runs_is_predicted_like_its_twin(tmp_path):
    known = predicted(header(tmp_path), depth=9000, kv_type="f16")
    unknown = predicted(header(tmp_path, "other", architecture="novel"), depth=9000)
    assert unknown.backend == "llama.cpp" and "embedded engine's" in unknown.basis[-1]
    assert unknown.decode_tps == pytest.approx(known.decode_tps, rel=0.01)
    assert unknown.memory.kv_bytes == known.memory.kv_bytes


def test_without_rates_speeds_are_unavailable_and_memory_is_not(tmp_path):
    found = predicted(header(tmp_path), Rates(TWO_SOCKETS))
    assert (found.decode_tps, found.prompt_tps, found.limit_decode_tps) == (None, None, None)
    assert "--measure" in found.unavailable and found.memory.fits


def test_an_expert_cache_spares_host_memory_its_share(tmp_path):
    model = header(tmp_path, experts=128)
    plain = predicted(model)
    cached = predicted(model, made_up_rates(TWO_SOCKETS, cards=[RTX_3090]), expert_cache="50%")
    spared_bytes = plain.host_bytes_per_token - cached.host_bytes_per_token
    assert spared_bytes == pytest.approx(plain.expert_bytes_per_token / 2, rel=0.01)


def test_upgrades_buy_what_they_add_to_bandwidth(tmp_path):
    slots = [
        Dimm(f"P{socket}-{channel}", 2**34 if channel < "D" else 0, "DDR4", socket, channel, 2400, 2133)
        for socket in (0, 1)
        for channel in "ABCD"
    ]
    topology = msgspec.structs.replace(
        TWO_SOCKETS,
        dimms=[slot for slot in slots if slot.size_bytes],
        empty_slots=[slot for slot in slots if not slot.size_bytes],
    )
    model = header(tmp_path, layers=60, width=4096, experts=128)
    found = predicted(model, made_up_rates(topology, cards=[RTX_3090]), nodes="0")
    gains = {upgrade.id: upgrade.gain for upgrade in found.upgrades}
    assert gains["channels"] == pytest.approx(1 / 3, abs=0.02)
    assert gains["dimms"] == pytest.approx(2400 / 2133 - 1, abs=0.01)
    assert gains["socket"] == pytest.approx(1, abs=0.02)
    assert gains["vram"] > 1
    assert "P0-D, P1-D" in found.upgrades[0].note
    assert [upgrade.id for upgrade in predicted(model).upgrades if upgrade.gain is None] == ["channels", "socket"]


def test_trials_correct_their_own_model_first_and_then_others(tmp_path):
    model = header(tmp_path, layers=24)
    other = header(tmp_path, "other", layers=30)
    before = predicted(model)
    other_before = predicted(other)
    tuned(model, before.settings, before.prompt_tps * 0.8, before.decode_tps / 2, made_up_machine(sockets=1))
    assert predicted(model).decode_tps == before.decode_tps  # that was another machine
    tuned(model, before.settings, before.prompt_tps * 0.9, before.decode_tps / 2, TWO_SOCKETS)
    assert predicted(model).decode_tps == pytest.approx(before.decode_tps / 2)
    assert predicted(other).prompt_tps == pytest.approx(other_before.prompt_tps * 0.9)
    tuned(other, before.settings, other_before.prompt_tps, 7.0, TWO_SOCKETS)
    assert predicted(other).decode_tps == pytest.approx(7.0)
    assert "this model" in predicted(other).basis[-1]


def test_the_tuner_is_told_which_placements_promise_most(tmp_path):
    model = header(tmp_path)
    assert speed_predictor(model, TWO_SOCKETS, Workload(), ignore, measure=False)(Settings()) is None
    remember(RATES)
    predict = speed_predictor(model, TWO_SOCKETS, Workload(), ignore, measure=False)
    assert predict(Settings(placement="row-split")).decode_tps > 1.5 * predict(Settings()).decode_tps
    assert (
        predict(LlamaSettings(memory="interleave:0-1")).decode_tps > predict(LlamaSettings(memory="bind:0")).decode_tps
    )
    assert predict(Settings(nodes="7")) is None


def test_rates_that_are_lacking_are_measured_and_remembered(monkeypatch, known_ceiling):
    monkeypatch.setattr(calibration, "_LEAST_BYTES", 2**23)
    monkeypatch.setattr(calibration, "_CACHE_MULTIPLE", 0)
    monkeypatch.setattr(calibration, "_ROUNDS", 1)
    monkeypatch.setattr(calibration, "_DEEP", Workload(16, 2, 128))
    topology = read_topology()
    rates = completed(remembered_rates(topology, ignore), ["type 999"], ignore)
    assert 1e6 < rates.products["Q4_K"].bytes_per_second < 1e13
    assert 1e7 < rates.layer.prompt_attention_products_per_second < 1e15
    assert remembered_rates(topology, ignore) == rates


def test_a_busy_machines_rates_are_marked_and_displace_no_idle_ones(tmp_path):
    slow = msgspec.structs.replace(RATES.products["Q8_0"], bytes_per_second=1e9, other_cpus=20.0)
    busy = replace(RATES, products={"Q8_0": slow})
    remember(busy)
    assert "was busy" in predicted(header(tmp_path), remembered_rates(TWO_SOCKETS, ignore)).basis[1]
    remember(RATES)
    remember(busy)
    assert remembered_rates(TWO_SOCKETS, ignore).products == RATES.products


def test_rates_of_the_first_format_are_read():
    shutil.copytree(DATA / "library/rates", Records(TWO_SOCKETS, ignore).folder)
    rates = remembered_rates(TWO_SOCKETS, ignore)
    assert (rates.products["Q4_K"].bytes_per_second, rates.layer.decode_seconds) == (28e9, 9e-6)
    assert next(Records(TWO_SOCKETS, ignore).newest_first(CardRates)).applied_to(RTX_3090).bytes_per_second == 700e9


def test_the_command_reads_a_cut_off_file_and_imports_no_numba(tmp_path):
    remember(made_up_rates(read_topology()))
    path = write_header(tmp_path / "m.gguf")
    program = "import sys; from rigtune.app.cli.main import main; main(); assert 'numba' not in sys.modules"
    shown = subprocess.check_output([sys.executable, "-P", "-c", program, "predict", path], text=True)
    assert "tokens/s, estimated" in shown
    result = result_of("predict", path, "-d", 8192)
    assert result["decode_tps"] <= result["limit_decode_tps"] and result["prompt_tps"] > 0
    assert result["memory"]["fits"] and len(result["upgrades"]) == 4
    assert "do not fit in a context" in refusal_of("predict", path, "-d", 8192, "--context", 4096)
    assert "is cut off" in refusal_of("inspect", path)
