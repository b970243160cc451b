"""Where tensors go. tests/real_models/test_tensor_placement.py holds the same rules against real builds."""

from dataclasses import replace
from itertools import groupby

import pytest

from rigtune import InputError
from rigtune.engine.base.idlist import format_ids
from rigtune.engine.tuning.llama import devices
from rigtune.engine.tuning.llama.placement.summary import layout_of
from support.llama_rigs import GIB, MIB, large_model, space_of

CARDS = (24000, 12000)


def placed(flags="", **more):
    space = space_of(CARDS, flags, **{"model": large_model(12)} | more)
    return space.memory.placement(space.start)


def layers_with(placement, kind, device):
    return format_ids(w.layer for w, place in placement.tensors if (w.kind, place) == (kind, device) and w.layer >= 0)


@pytest.mark.parametrize(
    ("settings", "runs"),
    [
        ({}, "CUDA0 9, CUDA1 4"),  # by free memory, with the output as a thirteenth layer
        ({"gpu_layers": 1}, "CPU 12, CUDA0 1"),
        ({"gpu_layers": 6, "tensor_split": "1,2"}, "CPU 7, CUDA0 2, CUDA1 4"),  # a layer right on the bound goes on
        ({"tensor_split": "1"}, "CUDA0 13"),
        ({"tensor_split": "0,0,5"}, "CUDA0 9, CUDA1 4"),
        ({"devices": "CUDA1,CUDA0", "tensor_split": "3,10"}, "CUDA1 3, CUDA0 10"),
        ({"flags": "--split-mode none --main-gpu 1"}, "CUDA1 13"),
        ({"dialect": "ik", "gpu_layers": 6, "tensor_split": "1,2"}, "CPU 6, CUDA0 2, CUDA1 4, CPU 1"),
    ],
)
def test_layers_are_dealt_to_the_gpus(settings, runs):
    assert ", ".join(f"{name} {len(list(run))}" for name, run in groupby(placed(**settings).layer_devices)) == runs


def test_the_first_rule_wins_and_a_layers_cache_stays_with_the_layer():
    placement = placed(r"--override-tensor blk\.[01]\.ffn_up=CUDA1,blk\.11\.=CUDA_Host --n-cpu-moe 3")
    assert (layers_with(placement, "up", "CUDA1"), layers_with(placement, "up", "CPU")) == ("0-1,9-10", "2,11")
    assert (layers_with(placement, "down", "CPU"), placement.layer_devices[11]) == ("0-2,11", "CUDA1")
    assert layers_with(placed(r"--cpu-moe --override-tensor ffn_up=CUDA1"), "up", "CUDA1") == ""


def test_ik_takes_the_last_layers_of_each_gpu_and_its_rules_come_first():
    flags = r"--n-cpu-moe 9 --n-cpu-moe 3 --override-tensor blk\.11\.ffn_up=CUDA0"
    placement = placed(flags, dialect="ik", tensor_split="2,1")
    assert (layers_with(placement, "down", "CPU"), layers_with(placement, "up", "CPU")) == ("6-7,11", "6-7")
    assert layers_with(placed("--n-cpu-moe 3", dialect="ik", devices="CUDA1"), "down", "CPU") == "9-11"


def test_ik_deals_layers_by_the_sizes_in_its_log():
    space = space_of(CARDS, dialect="ik", model=large_model(2), tensor_split="1,1")
    log = "Layer  0:   90.00,  10.00,  100.00   5.00  MiB\nLayer  1:   90.00,  10.00,  100.00   5.00  MiB\n"
    log += "Layer  2:  100.00, 100.00,  200.00 MiB (output layer)\n"
    assert space.memory.resolver.place(space.start).layer_devices == ["CUDA0", "CUDA1", "CUDA1"]
    assert space.memory.resolver.place(space.start, log).layer_devices == ["CUDA0", "CUDA0", "CUDA1"]


def test_a_tied_output_is_a_copy_and_a_predicting_layer_loads_only_to_speculate():
    model = large_model(3, nextn_predict_layers=1)
    del model.tensors["output.weight"]
    placement = placed(model=model)
    assert [place for weight, place in placement.tensors if weight.name == "token_embd.weight"] == ["CPU", "CUDA1"]
    assert layers_with(placement, "up", "CUDA0") == "0-1"
    assert layers_with(placed(model=model, speculate="mtp"), "up", "CUDA0") == "0-2"


def test_rules_that_do_nothing_are_named_even_without_a_gpu():
    remarks = space_of((), r"--override-tensor blk\.99\.=CPU,exps=CPU,up_exps=CPU --n-cpu-ffn 2").remarks()
    assert remarks == [
        r"-ot blk\.99\.=CPU matches no tensor of this model.",
        "-ot up_exps=CPU does nothing: earlier rules take every tensor that it matches.",
        "--n-cpu-ffn 2 matches no tensor of this model.",
    ]
    with pytest.raises(InputError, match=r"'blk.\\\\d{1' names no device"):
        space_of((), r"--override-tensor blk.\d{1,2}=CPU").remarks()


def test_remote_devices_come_first_and_their_buffers_are_numbered_by_server():
    listing = "  CUDA0: Card (9 MiB, 8 MiB free)\n  BLAS: B (0 MiB, 0 MiB free)\n"
    listing += "".join(f"  RPC{n}: 127.0.0.1:{port} (9 MiB, 8 MiB free)\n" for n, port in enumerate((1, 2, 2)))
    buffers = [device.buffer for device in devices.in_listing(listing)]
    assert buffers == ["RPC0[127.0.0.1:1]", "RPC0[127.0.0.1:2]", "RPC1[127.0.0.1:2]", "CUDA0"]


def test_a_layout_is_runs_of_like_layers_and_says_when_the_log_disagrees():
    space = space_of(CARDS, r"--n-cpu-moe 4 --override-tensor blk\.4\.ffn_up=CPU", model=large_model(12))
    layout = layout_of(space.memory, space.start)
    assert [(run.first, run.count) for run in layout.layers] == [(0, 4), (4, 1), (5, 4), (9, 3)]
    assert [device.weight_bytes for device in layout.devices] == [
        (9 * 64 + 14 * 640) * MIB,
        3 * 1984 * MIB + GIB,
        13 * 640 * MIB + GIB,
    ]
    assert layout.expert_shares()["CPU"] == pytest.approx(13 / 36)
    assert (layout.is_estimate, layout.devices[0].source) == (False, "formula")
    space.memory.loaded(space.start, "load_tensors: CUDA0 model buffer size = 16000.00 MiB")
    assert layout_of(space.memory, space.start).is_estimate
    assert layout_of(space.memory, replace(space.start, split_mode="row")).is_estimate
