import mmap
from dataclasses import replace
from pathlib import Path

import pytest

from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.text.sample_text import loops, prompt_text
from rigtune.engine.tuning.llama import page_cache, vram
from rigtune.engine.tuning.llama.build import probe
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.observation import LoggedSizes
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.llama.space import LlamaSpace
from rigtune.engine.tuning.search.staged import candidates_of
from support.llama import fake_server
from support.machines import made_up_machine

GIB = 2**30
TWO_GPUS = "  CUDA0: Card (24000 MiB, 23000 MiB free)\n  CUDA1: Card (12000 MiB, 11000 MiB free)\n"
TWO_GPUS += "  BLAS: B (0 MiB, 0 MiB free)"


def large_model():
    """48 layers of 2 GiB of experts, as a header alone."""
    shapes = {"token_embd.weight": (2**17, 4096), "output.weight": (2**17, 4096)}
    for layer in range(48):
        shapes |= {f"blk.{layer}.attn_output.weight": (8192, 4096), f"blk.{layer}.ffn_up_exps.weight": (2**18, 4096)}
    tensors = {
        name: Tensor(name, "F16", shape, Path("m"), 0, 2 * shape[0] * shape[1]) for name, shape in shapes.items()
    }
    metadata = {"general.architecture": "a", "a.embedding_length": 4096, "a.attention.head_count_kv": 4}
    metadata["a.attention.head_count"] = 32
    return ModelFile((Path("m"),), metadata, tensors)


@pytest.fixture
def space_of(tmp_path):
    def space_of(devices="", options=(), node_gib=128, **settings):
        program = str(fake_server(tmp_path, devices=devices))
        command, free = LlamaCommand(program=program, options=list(options)), node_gib * GIB
        machine = (made_up_machine(), FreeMemory(2 * free, {0: free, 1: free}), Workload(5120))
        return LlamaSpace(
            LlamaSettings(**settings),
            command,
            probe(command),
            large_model(),
            *machine,
            lambda: LoggedSizes(32768),
        )

    return space_of


def test_placements_include_each_socket_bound_and_name_their_cpus(space_of):
    space = space_of()
    assert [(s.numa, s.memory, s.cpus, s.threads) for s in space.placements(space.start)][:4] == [
        ("distribute", None, None, 8),
        ("distribute", "interleave:0-1", None, 8),
        ("numactl", "bind:0", "0-3,8-11", 4),
        ("numactl", "bind:1", "4-7,12-15", 4),
    ]


def test_a_model_larger_than_memory_stays_mapped_and_unbound(space_of):
    tried = candidates_of(space := space_of(node_gib=40))
    assert all(s.maps_the_file and s.memory_policy[0] != "bind" for s in tried) and "would swap" in space.remarks()[0]
    assert {"none", "dio"} <= {settings.load_mode for settings in candidates_of(space_of())}


def test_nothing_that_changes_answers_is_tried(space_of):
    tried = candidates_of(space_of(TWO_GPUS, [["--cache-type-v", "q8_0"]], context=16384, flash_attention="on"))
    assert {(settings.context, settings.flash_attention) for settings in tried} == {(16384, "on")}
    # Without -c, the context that the baseline chose is written out, since --fit goes off.
    assert {(s.context, s.fit) for s in candidates_of(space_of(TWO_GPUS)) if s.gpu_layers} == {(32768, "off")}


def test_layers_experts_cache_and_micro_batch_share_each_cards_memory(space_of):
    space = space_of(TWO_GPUS)
    layouts = space.gpu_layouts(space.start)
    assert space.layers(layouts[0]).dense[0] == 64 * 2**20 + 32768 * 2 * 4 * 128 * 2
    for layout in layouts:
        layers = space.layers(layout)
        counts, first = [int(count) for count in layout.tensor_split.split(",")], 0
        assert sum(counts) == layout.gpu_layers == 49
        for count, free_mib in zip(counts, (23000, 11000), strict=True):
            held = sum(layers.dense[n] + layers.experts[n] * (n >= layout.cpu_moe) for n in range(first, first + count))
            held += (layout.moe_cache_mib or 0) * 2**20 * count / 49 + layers.compute_bytes
            assert held < free_mib * 2**20
            first += count
    least = {size: min(s.cpu_moe for s in layouts if s.micro_batch == size) for size in (None, 4096)}
    assert least[None] < least[4096] < 48 and 9830 in {layout.moe_cache_mib for layout in layouts}
    assert space.full_context_tokens(layouts[0]) == 32768 and not space.full_context_tokens(
        replace(space.start, threads=3)
    )


def test_the_full_context_is_that_of_one_slot(space_of):
    space = space_of(TWO_GPUS, [["--parallel", "4"]])
    assert space.full_context_tokens(replace(space.start, gpu_layers=3)) == 8192


def test_a_dense_model_that_does_not_fit_is_also_tried_with_fewer_layers():
    layers = vram.Layers([GIB] * 20, [0] * 20, compute_bytes=GIB)
    assert [vram.fitted(LlamaSettings(), layers, [12 * GIB], slack).gpu_layers for slack in (0, 2)] == [10, 8]


def test_a_pasted_override_is_said_to_win(space_of):
    space = space_of(TWO_GPUS, [["--override-tensor", "exps=CPU"]])
    assert "-ot overrides" in space.remarks()[0] and not any(s.gpu_layers for s in candidates_of(space))
    assert 4096 in {settings.micro_batch for settings in candidates_of(space)}


def test_confirmation_prompts_share_no_passage_with_the_search():
    seen, unseen = (
        {p for n in range(40) for p in prompt_text(n, side, 9000).split("\n\n")[:-1]} for side in (False, True)
    )
    assert len(seen) > 50 and not seen & unseen
    assert not loops(prompt_text(1, True, 300)) and loops("Well, " + "I am sorry. " * 20)


def test_an_eviction_is_checked(tmp_path):
    (path := tmp_path / "model.gguf").write_bytes(bytes(2**25))
    if page_cache.evict([path]):
        pytest.skip("the temporary folder is in memory, where nothing can be evicted")
    with path.open() as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        mapped.read()
        assert page_cache.evict([path]) == 1
