import mmap
from dataclasses import replace

import pytest

from rigtune.engine.text.sample_text import loops, prompt_text
from rigtune.engine.tuning.llama.running import page_cache
from support.llama_rigs import space_of

CARDS = (23000, 11000)


def candidates_of(space):
    return [other for stage in space.stages() for other in stage.vary(space.start)]


def test_placements_include_each_socket_bound_and_name_their_cpus():
    space = space_of()
    assert [(s.numa, s.memory, s.cpus, s.threads) for s in space.placements(space.start)][:4] == [
        ("distribute", None, None, 8),
        ("distribute", "interleave:0-1", None, 8),
        ("numactl", "bind:0", "0-3,8-11", 4),
        ("numactl", "bind:1", "4-7,12-15", 4),
    ]


def test_a_model_larger_than_memory_stays_mapped_and_unbound():
    tried = candidates_of(space := space_of(node_gib=40))
    assert all(s.maps_the_file and s.memory_policy[0] != "bind" for s in tried) and "would swap" in space.remarks()[0]
    assert {"none", "dio"} <= {settings.load_mode for settings in candidates_of(space_of())}


def test_the_context_that_the_baseline_chose_is_written_out_when_fit_goes_off():
    assert {(s.context, s.fit) for s in candidates_of(space_of(CARDS)) if s.gpu_layers} == {(32768, "off")}


def test_a_change_of_the_gpus_memory_must_survive_one_slots_full_context():
    space = space_of(CARDS, "--parallel 4")
    assert space.full_context_tokens(replace(space.start, gpu_layers=3)) == 8192
    assert space.full_context_tokens(replace(space.start, speculate="mtp")) == 8192
    assert not space.full_context_tokens(replace(space.start, threads=3))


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
