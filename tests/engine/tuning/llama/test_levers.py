"""The settings that only some builds have."""

import math
from dataclasses import replace

import pytest

from rigtune import InputError
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning import answers
from rigtune.engine.tuning.llama.running.predictions import predictions_of
from rigtune.engine.tuning.llama.settings import ANSWER_SETTINGS
from rigtune.engine.tuning.llama.start import start_of
from support.llama_rigs import large_model, space_of, written

CARDS = (23000, 23000)
PREDICTING = large_model(
    more_tensors=["blk.47.nextn.eh_proj.weight"], nextn_predict_layers=1, **{"attention.kv_lora_rank": 512}
)


def tried_in(space, *kinds):
    return [other for stage in space.stages() if stage.kind in kinds for other in stage.vary(space.start)]


def flags_tried(space, *kinds):
    return [written(space, settings) for settings in tried_in(space, *kinds)]


@pytest.mark.parametrize(
    ("dialect", "flags", "settings", "expected"),
    [
        ("levers", "--spec-type ngram-mod --model-draft d --jinja", {"speculate": "off"}, "--jinja"),
        ("levers", "--model-draft d", {"speculate": "draft"}, "--model-draft d --spec-type draft-simple"),
        (
            "levers",
            "",
            {"draft": "/d", "draft_tokens": 2},
            "--spec-type draft-simple --model-draft /d --spec-draft-n-max 2",
        ),
        ("ik", "--spec-type a --spec-type b", {"speculate": "mtp", "draft_tokens": 2}, "--spec-type mtp:n_max=2"),
        (
            "ik",
            "--cuda-params a=1,offload-batch-size=8",
            {"offload_batch": 64},
            "--cuda-params a=1,offload-batch-size=64",
        ),
        ("ik", "--run-time-repack --no-fused-moe", {"repack": "off", "fused_moe": "on"}, ""),
        ("levers", "--cache-type-k q4_0 --jinja", {"kv_type": "f16"}, "--cache-type-k f16 --cache-type-v f16 --jinja"),
        ("levers", "--rpc a --device RPC0 --jinja", {"devices": "CUDA0,RPC0"}, "--rpc a --device CUDA0,RPC0 --jinja"),
    ],
)
def test_a_setting_is_spelled_as_its_build_does_in_place_of_the_pasted_flags(dialect, flags, settings, expected):
    space = space_of((), flags, dialect, **settings)
    assert written(space, space.start) == expected


def test_only_what_the_help_lists_and_the_model_can_use_is_tried():
    kinds = ("speculation", "kernels", "polling", "offloading")
    assert not flags_tried(space_of(dialect="new", model=PREDICTING), *kinds)
    assert flags_tried(space_of(), *kinds) == ["--spec-type ngram-simple", "--no-repack", "--poll 0", "--poll 100"]
    assert flags_tried(space_of(dialect="ik", model=PREDICTING), *kinds) == [
        *("--spec-type mtp", "--spec-type ngram-simple", "--no-mmap --run-time-repack", "--mla-use 1", "--mla-use 2"),
        *("--no-fused-moe", "--no-mmap --merge-up-gate-experts"),
    ]


def test_a_pasted_draft_is_tried_without_and_at_other_lengths():
    tried = flags_tried(space_of((), "--model-draft d --spec-type draft-simple"), "speculation")
    assert tried[:2] == ["--spec-type ngram-simple", ""]
    assert tried[-1] == "--model-draft d --spec-type draft-simple --spec-draft-n-max 8"


def test_polling_is_left_alone_under_openmp_and_repacking_where_it_would_swap():
    space = space_of()
    space.memory.sizes = replace(space.memory.sizes, uses_openmp=True)
    assert not tried_in(space, "polling")
    assert flags_tried(space_of(dialect="ik", node_gib=40), "kernels") == ["--no-fused-moe"]


def test_the_offload_batch_is_tried_where_it_would_move_a_batch_of_this_workload():
    space = space_of(CARDS, cpu_moe=40, micro_batch=4096)  # batches of 4096 and 1024
    tried = tried_in(space, "offloading")
    assert [settings.offload_batch for settings in tried] == [8192, 2048]
    assert start_of(space.command, tried[1], "m").environment == {"GGML_OP_OFFLOAD_MIN_BATCH": "2048"}
    short_turns = replace(space_of(CARDS, dialect="ik", cpu_moe=40), workload=Workload(200))  # 12 for each expert
    assert [settings.offload_batch for settings in tried_in(short_turns, "offloading")] == [8]
    assert not tried_in(space_of(CARDS, model=large_model(3)), "offloading")


def test_graph_splitting_and_speculation_get_a_layout_that_fits():
    space = space_of(CARDS, dialect="ik", model=PREDICTING)
    space = replace(space, start=space.gpu_layouts(space.start)[0])
    (graph,) = [settings for settings in tried_in(space, "GPU") if settings.split_mode]
    (mtp,) = [settings for settings in tried_in(space, "speculation") if settings.speculate == "mtp"]
    assert graph.split_mode == "graph" and mtp.override_tensor != space.start.override_tensor
    for settings in (graph, mtp):
        needed, _ = space.memory.needed_bytes(settings)
        assert all(20000 * 2**20 < needed[gpu.name] <= space.memory.room_bytes(gpu) for gpu in space.build.devices)


def test_no_room_is_made_for_a_change_that_a_pin_undoes():
    space = space_of(CARDS, pins={"flash_attention": None})
    space = replace(space, start=space.gpu_layouts(space.start)[0])
    assert set(tried_in(space, "flash attention")) == {space.start}


@pytest.mark.parametrize("dialect", ["levers", "ik"])
def test_nothing_that_changes_answers_is_tried_unasked(dialect):
    space = space_of(CARDS, "--cache-type-v q8_0", dialect, PREDICTING, context=16384, flash_attention="on")
    tried = [other for stage in space.stages() for other in stage.vary(space.start)]
    assert {(settings.context, settings.flash_attention) for settings in tried} == {(16384, "on")}
    assert not any(getattr(settings, name) for settings in tried for name in ANSWER_SETTINGS)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("mla", "1", "no flag for mla"),
        ("speculate", "mtp", "no layer that predicts"),
        ("speculate", "draft", "without a draft model"),
        ("draft", "/nonexistent.gguf", "nonexistent.gguf"),
    ],
)
def test_a_value_that_could_only_fail_is_refused_before_any_trial(name, value, cause):
    with pytest.raises(InputError, match=cause):
        space_of().levers.check(name, value, [name])


def test_answers_are_compared_whichever_way_a_build_gives_probabilities():
    def server(token):
        def post(path, body):
            return {"tokens": list(range(40))} if path == "/tokenize" else {"completion_probabilities": [token]}

        return predictions_of(post, context=22)

    first = server(
        {"top_logprobs": [{"token": t, "logprob": math.log(p)} for t, p in {"a": 0.5, "b": 0.3, "c": 0.1}.items()]}
    )
    second = server({"probs": [{"tok_str": t, "prob": p} for t, p in {"b": 0.6, "a": 0.25, "d": 0.1}.items()]})
    change = answers.compare("KV type q4_0", first, second)
    expected = 0.5 * math.log(0.5 / 0.25) + 0.3 * math.log(0.3 / 0.6) + 0.2 * math.log(0.2 / 0.15)
    assert (change.kl_divergence, change.same_top_share, change.tokens) == (pytest.approx(expected), 0, 10)
    assert answers.compare("", first, first).kl_divergence == pytest.approx(0)
    assert "by an unknown amount" in answers.compare("", first, server({})).describe()
