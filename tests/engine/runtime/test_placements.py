"""Placement on made-up machines, whose CPUs all stand for this one's. guest/ asks a real kernel where pages lie."""

from collections import Counter

import numpy as np
import pytest

from rigtune import InputError, Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.memory.footprint import check_fit, footprint
from rigtune.engine.runtime.memory.slicing import divide
from rigtune.engine.runtime.runner import Runner
from support.machines import made_up_machine
from support.models import random_model, some_tokens

MACHINE = made_up_machine(sockets=2, nodes_per_socket=2, l3_per_node=2, cores_per_l3=5, cpu_quota=1.0)  # never spins


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    shape = {"width": 256, "hidden": 160, "experts": 6, "used": 3, "shared": 96, "layers": 4, "bias": True}
    return open_model(random_model("granitemoe", ["Q8_0", "F16"], **shape).write(tmp_path_factory.mktemp("m") / "m"))


def logits_of(model, **settings):
    tokens = some_tokens(300)
    with Runner(model, Settings(batch=97, context=300, **settings), topology=MACHINE) as runner:
        sequence = runner.sequences.acquire()
        prompt = runner.evaluate(sequence, tokens[:290], 290)
        return np.vstack([prompt, *(runner.evaluate(sequence, [token]) for token in tokens[290:])])


@pytest.mark.parametrize(
    "settings",
    [
        {"threads": 2},
        {"threads": 3, "batch_threads": 7, "placement": "interleave"},
        {"threads": 5, "placement": "mirror"},
        {"threads": 4, "placement": "mirror", "mirror_scope": "socket"},
        {"threads": 7, "placement": "row-split"},
        {"threads": 2, "batch_threads": 9, "placement": "row-split"},
        {"threads": 9, "batch_threads": 3, "placement": "row-split"},
        {"threads": 80, "placement": "row-split"},
    ],
    ids=str,
)
def test_logits_are_bit_identical(pretend, model, settings):
    np.testing.assert_array_equal(logits_of(model, **settings), logits_of(model, threads=1))


def test_a_router_in_bands_gives_the_same_bits_in_any_placement_and_phase(pretend, tmp_path):
    model = open_model(random_model(width=768, head=32, experts=70, hidden=8, layers=1).write(tmp_path / "m.gguf"))
    spread_out = logits_of(model, threads=7, placement="row-split")
    with Runner(model, Settings(threads=1, context=300)) as runner:
        np.testing.assert_array_equal(spread_out, runner.evaluate(runner.sequences.acquire(), some_tokens(300), 300))


@pytest.mark.parametrize("cores", ["0,10", "0-2,10", "0-1,10-12,20-26", "0-39"])
def test_row_split_reads_in_proportion_to_threads(model, cores):
    arranged = arrange(made_up_machine(2, 2, 2, 5), Settings(placement="row-split", cores=cores))
    read = np.array([held.bytes_per_token for held in divide(build_plan(model), arranged)])
    np.testing.assert_allclose(read / read.sum(), [home.share for home in arranged.homes], rtol=0.05)


def test_each_node_holds_the_share_of_the_kv_cache_that_its_threads_read(pretend, model):
    with Runner(model, Settings(cores="0-2,10", threads=4, context=4096, parallel=2), topology=MACHINE) as runner:
        runner.sequences.prepare(runner.sequences.acquire(), 4096)
        held = Counter()
        for node, region in runner.kv_cache.used_regions:
            held[node] += region.size_bytes
        units = [len(runner.kv_cache.units_on(node, runner.plan.attentions[0])) for node in held]
    assert held[0] == 3 * held[1] and units == [48, 16]


def test_a_block_that_comes_to_hold_another_chunk_moves_to_the_nodes_that_read_it(pretend, model):
    settings = Settings(cores="0,10,20,30", context=512, kv_pool=512)
    with Runner(model, settings, topology=MACHINE) as runner:
        sequence = runner.sequences.acquire()
        runner.evaluate(sequence, some_tokens(100))
        runner.sequences.remember(sequence)  # which keeps block 0, so that the next chunks go to other blocks
        runner.sequences.truncate(sequence, 0)
        logits = runner.evaluate(sequence, some_tokens(512))
        assert sequence.blocks[0] == [1, 2, 3, 0]
        cache = runner.kv_cache
        nodes = cache.nodes_of_units(runner.plan.attentions[0])[: 4 * 2]
        for node, address in zip(nodes, cache.tables[0], strict=False):
            assert [n for n, region in cache.used_regions if 0 <= address - region.address < region.size_bytes] == [
                node
            ]
    with Runner(model, Settings(threads=1, context=512)) as runner:
        np.testing.assert_array_equal(logits, runner.evaluate(runner.sequences.acquire(), some_tokens(512)))


def needs(model, **settings):
    arranged = arrange(made_up_machine(), Settings(context=128, **settings))
    return footprint(build_plan(model), arranged), arranged.settings


def test_row_split_keeps_one_copy_and_a_mirror_one_a_node(model):
    one = needs(model)[0].weight_bytes
    assert [needs(model, placement=name)[0].weight_bytes for name in ("row-split", "mirror")] == [one, 2 * one]


def test_each_sequence_needs_a_block_of_its_own(model):
    assert needs(model, parallel=3)[0].kv_bytes == 3 * needs(model)[0].kv_bytes > 0
    f16_bytes = needs(model, kv_type="f16")[0].kv_bytes
    assert needs(model, kv_type="q8_0")[0].kv_bytes == f16_bytes * 34 / 64
    assert needs(model)[0].kv_bytes == f16_bytes * 33 / 32  # a step of 4 bytes for each head's 64 columns
    with pytest.raises(InputError, match="lower --context or --parallel"):
        check_fit(*needs(model, parallel=3), FreeMemory(2**20, {}))


def test_a_mirror_that_does_not_fit_on_a_node_is_refused_where_row_split_fits(model):
    free = FreeMemory(2**40, {0: 2**30, 1: 4 * 2**20})
    check_fit(*needs(model, placement="row-split"), free)
    with pytest.raises(InputError, match=r"node 1 needs \d\.\d MiB and has 4.0 MiB free. Use row-split"):
        check_fit(*needs(model, placement="mirror"), free)
    check_fit(*needs(model, placement="mirror", memory_check=False), free)


def test_weights_beyond_free_memory_are_refused_but_mapped_tables_do_not_count(tmp_path):
    model = open_model(random_model(vocabulary=40_000).write(tmp_path / "m.gguf"))  # half of it is the table
    check_fit(*needs(model, batch=1), FreeMemory(int(0.6 * model.tensor_bytes), {}))
    with pytest.raises(InputError, match=r"needs 10\.\d MiB .* 4.0 MiB of memory is free"):
        check_fit(*needs(model, batch=1), FreeMemory(4 * 2**20, {}))
