"""The layouts that the tuner proposes, and how the build and each trial correct its estimate of memory."""

from dataclasses import replace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigtune.engine.machine.gpus import Gpu
from rigtune.engine.tuning.llama import devices
from rigtune.engine.tuning.llama.placement import load_log
from rigtune.engine.tuning.llama.placement.layouts import Layouts
from support.llama_rigs import GIB, MIB, large_model, space_of, written
from support.machines import made_up_machine

CARDS = (23000, 11000)
MARGIN_BYTES = 768 * MIB
MATRIX_BYTES = 640 * MIB
OUT_OF_MEMORY = "ggml_gallocr_reserve_n_impl: failed to allocate CUDA0 buffer of size 1073741824"


def filled(space, **changes):
    return Layouts(space.memory, space.topology.gpus).filled(replace(space.start, **changes))


def needed(space, settings):
    return space.memory.needed_bytes(settings)[0]


def log_with(used_bytes):
    return "".join(f"sched: {name} compute buffer size = {size / MIB:.2f} MiB\n" for name, size in used_bytes.items())


def test_a_layout_takes_the_place_of_the_pasted_rules_as_a_short_pattern():
    space = space_of(CARDS, "--override-tensor exps=CPU --jinja --n-cpu-moe 2", gpu_layers=99)
    assert "exps=CPU --jinja --n-cpu-moe 2" in written(space, space.start)
    assert written(space, filled(space)) == (
        r"--override-tensor blk\.([0-9]|[12][0-9]|3[0-5])\.ffn_(gate|up|down)_exps=CPU --jinja --ctx-size 32768 "
        "--n-gpu-layers 49 --tensor-split 44,5 --fit off"
    )


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(4000, 16000), min_size=1, max_size=4),
    st.sampled_from(["levers", "ik"]),
    st.booleans(),
    st.sampled_from([512, 2048]),
)
def test_every_card_stays_within_its_margin_and_none_has_room_for_more(free_mib, dialect, experts, micro_batch):
    space = space_of(free_mib, dialect=dialect, model=large_model(40, experts))
    layout = filled(space, micro_batch=micro_batch)
    if layout is None:
        assert max(free_mib) < 6000  # too little for the output and its logits
        return
    spare = [space.memory.room_bytes(gpu) - needed(space, layout)[gpu.name] for gpu in space.build.devices]
    assert min(spare) >= 0
    if experts and layout.gpu_layers == 41:
        assert max(spare) < 2 * MATRIX_BYTES
        assert len(layout.override_tensor.split(",")) <= 3


def test_the_card_on_the_faster_link_comes_first_and_has_the_layers_that_cross_it():
    cards = [Gpu(f"0000:0{n}:00.0", f"Card {n}", 0, None, link) for n, link in enumerate(["PCIe 4 x4", "PCIe 3 x16"])]
    space = space_of(CARDS, topology=with_cards(cards))
    layout = filled(space)
    placement = space.memory.placement(layout)
    crossing = [placement.layer_devices[w.layer] for w, place in placement.tensors if place == "CPU" and w.layer >= 0]
    assert layout.devices == "CUDA1,CUDA0" and crossing.count("CUDA0") <= 2 < crossing.count("CUDA1")
    small = space_of(CARDS, topology=space.topology, model=large_model(3))
    assert (filled(small).devices, filled(small).tensor_split, filled(small).override_tensor) == ("CUDA1", None, None)
    # The server's own word on which card is which counts for more than their names.
    swapped = "using device CUDA0 (Card 0) (0000:01:00.0) - 1 MiB\nusing device CUDA1 (Card 1) (0000:00:00.0) - 1 MiB"
    space.memory.loaded(space.start, swapped)
    assert filled(space).devices is None


def test_a_card_too_small_for_the_output_is_not_left_idle():
    assert filled(space_of((16000, 3500)), micro_batch=2048).devices == "CUDA1,CUDA0"


def test_a_command_that_keeps_to_one_gpu_or_to_none_still_does():
    space = space_of(CARDS, "--split-mode none --main-gpu 1")
    assert [set(needed(space, layout)) for layout in space.refined_layouts(space.start)][:1] == [{"CUDA1"}]
    space = space_of(CARDS, "--split-mode none --main-gpu -1")
    assert not space.gpu_layouts(space.start)


def with_cards(cards):
    return msgspec.structs.replace(made_up_machine(), gpus=cards)


def test_a_larger_micro_batch_or_an_expert_cache_shares_the_same_memory():
    space = space_of(CARDS)
    layouts = space.gpu_layouts(space.start)
    held = {s.micro_batch: space.memory.placement(s).weight_bytes()["CPU"] for s in layouts if not s.moe_cache_mib}
    assert held[None] < held[2048] < held[4096]
    assert 9216 in {layout.moe_cache_mib for layout in layouts}  # a tenth of the experts
    for layout in layouts:
        assert all(needed(space, layout)[gpu.name] <= gpu.free_bytes - MARGIN_BYTES for gpu in space.build.devices)


def test_a_trials_log_corrects_the_next_layout():
    space = space_of(CARDS)
    first = filled(space)
    estimate = needed(space, first)
    space.memory.loaded(first, log_with({"CUDA0": estimate["CUDA0"] - 2 * GIB, "CUDA1": estimate["CUDA1"]}))
    second = filled(space)
    gained = space.memory.placement(second).weight_bytes() - space.memory.placement(first).weight_bytes()
    assert gained["CUDA0"] >= 2 * GIB - MATRIX_BYTES and not gained["CUDA1"]
    assert [space.memory.needed_bytes(s)[1] for s in (first, second)] == ["load log", "corrected formula"]
    assert second in space.refined_layouts(first)
    assert filled(space, micro_batch=4096) == filled(space_of(CARDS), micro_batch=4096)  # whose buffers are others


def test_running_out_of_memory_tightens_that_card_further_each_time():
    space = space_of(CARDS)
    tried = [filled(space)]
    for _ in range(3):
        assert [gpu.name for gpu in space.memory.failed(tried[-1], OUT_OF_MEMORY)] == ["CUDA0"]
        tried.append(filled(space))
    sizes = [needed(space, layout)["CUDA0"] for layout in tried]
    assert space.memory.sure_to_run_out(tried[0]).name == "CUDA0" and not space.memory.sure_to_run_out(tried[-1])
    assert 0 < sizes[0] - sizes[1] < sizes[2] - sizes[3]
    assert space.memory.room_bytes(space.build.devices[1]) == 11000 * MIB - MARGIN_BYTES


def test_other_failures_and_hopeless_settings_tighten_nothing():
    space = space_of(CARDS)
    before = filled(space)
    assert not space.memory.failed(before, "error loading model: no direct I/O here")
    assert space.memory.failed(replace(space.start, gpu_layers=99), OUT_OF_MEMORY)
    assert filled(space) == before


@pytest.mark.parametrize(
    ("log", "names"),
    [
        ("alloc_buffer: allocating 9.00 MiB on device 1: cudaMalloc failed: out of memory", ["CUDA1"]),
        ("CUDA error: out of memory\n  current device: 0, in function alloc", ["CUDA0"]),
        ("llama_init_from_model: failed to allocate compute buffers", ["CUDA0", "CUDA1"]),
        ("error loading model: unable to allocate CUDA_Host buffer", []),
        ("ggml_cuda_host_malloc: failed to allocate 9.00 MiB of pinned memory: out of memory", []),
    ],
)
def test_the_log_says_which_card_ran_out(log, names):
    assert [gpu.name for gpu in load_log.exhausted(log, space_of(CARDS).build.devices)] == names


def test_a_log_is_summed_by_card():
    log = """load_tensors:        CUDA0 model buffer size =   279.81 MiB
load_tensors:    CUDA_Host model buffer size =   999.00 MiB
llm_load_tensors:      CUDA1 buffer size =   100.00 MiB
llama_kv_cache:      CUDA0 KV buffer size =    50.00 MiB
llama_kv_cache:      CUDA0 KV buffer size =    50.00 MiB
llama_moe_cache:      CUDA0 MoE cache size =    20.00 MiB for 900.00 MiB of host experts
sched_reserve:      CUDA0 compute buffer size =    36.08 MiB
sched_reserve:      CUDA0 compute buffer size =    36.08 MiB"""
    buffers = load_log.Buffers.of(log, space_of(CARDS).build.devices)
    assert [round(size / MIB, 2) for size in buffers.used_bytes.values()] == [435.89, 100]
    assert [round(size / MIB, 2) for size in buffers.weight_bytes.values()] == [279.81, 100]


def test_a_card_is_filled_as_far_as_the_users_own_command_did_and_keeps_their_margin():
    space = space_of(CARDS, "--fit-target 3000,2000", cpu_moe=40)
    assert [space.memory.room_bytes(gpu) for gpu in space.build.devices] == [20000 * MIB, 9000 * MIB]
    space.memory.loaded(space.start, log_with({"CUDA0": 22800 * MIB}))
    assert space.memory.room_bytes(space.build.devices[0]) == 22800 * MIB


def test_the_builds_fit_tool_is_believed_over_the_formula(tmp_path):
    tool = tmp_path / "llama-fit-params"
    tool.write_text(f"""#!/bin/sh
echo "$@" >> {tmp_path}/asked
case "$*" in
--help) printf '%s\\n' '--fit X' '--fit-print X' '-m, --model F' '--override-tensor X' '--log-file F';;
*--fit-print*) echo 'CUDA0 20000 3000 3000 '; echo 'Host 1 1 1 ';;
*) printf '%s\\n' '-c 8192 -ngl 49 -ot "blk\\.([0-9]|[1-3][0-9])\\.ffn_.*exps=CPU"';;
esac""")
    tool.chmod(0o755)
    space = space_of(CARDS[:1], "--log-file kept.log")
    space.command.program = str(tmp_path / "llama-server")
    by_formula = filled(space)
    space.memory.ask(by_formula)
    assert space.memory.needed_bytes(by_formula) == ({"CUDA0": 26000 * MIB}, "fit tool")
    assert needed(space, filled(space))["CUDA0"] <= 23000 * MIB - MARGIN_BYTES
    space.memory.ask(space.start)  # which leaves the layout to --fit
    assert space.memory.placement(space.start).weight_bytes()["CPU"] == 40 * 3 * MATRIX_BYTES + GIB
    assert "--log-file" not in (tmp_path / "asked").read_text()


def test_a_pinned_part_of_a_layout_leaves_the_whole_alone():
    space = space_of(CARDS, pins={"cpu_moe": "30"})
    assert not space.gpu_layouts(space.start) and "cpu_moe pinned" in space.remarks()[0]
    space = space_of(CARDS, pins={"micro_batch": None, "moe_cache_mib": "0"}, micro_batch=1024)
    assert [(layout.micro_batch, layout.moe_cache_mib) for layout in space.gpu_layouts(space.start)] == [(1024, None)]


def test_a_server_that_started_without_a_remote_device_is_noticed():
    space = space_of()
    listing = "  RPC0: 127.0.0.1:1 (9 MiB, 8 MiB free)\n  RPC1: 127.0.0.1:2 (9 MiB, 8 MiB free)"
    space.build.listed_devices.extend(devices.in_listing(listing))
    log = "using device RPC0 (127.0.0.1:2) (unknown id) - 8 MiB free"  # the one that is left takes the first name
    assert [gpu.label for gpu in space.memory.lost_devices(space.start, log)] == ["127.0.0.1:1"]
