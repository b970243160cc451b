"""The pool's bookkeeping, against a store that keeps the tokens themselves where their keys would be."""

import random
from dataclasses import replace

import numpy as np
import pytest

from rigtune import InputError, Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.model.file import open_model
from rigtune.engine.model.kv_layout import F16
from rigtune.engine.runtime.memory.blocks import BlockKind, PoolSize
from rigtune.engine.runtime.memory.footprint import fitting_context, footprint
from rigtune.engine.runtime.memory.pool_size import pool_bytes
from rigtune.engine.runtime.memory.sequences import SequencePool
from rigtune.engine.runtime.runner import Runner
from support.machines import made_up_machine
from support.models import random_model, some_tokens
from support.variants import model_file


class TokenStore:
    def __init__(self, size):
        self.size = size
        self.kinds = list(BlockKind) if size.window else [BlockKind.FULL]
        self.blocks = {kind: [None] * size.blocks_of(kind) for kind in self.kinds}
        self.tables = {}
        self.states = [None] * size.slots

    def open_block(self, kind, block, chunk):
        self.blocks[kind][block] = {}

    def copy_block(self, kind, source, target):
        self.blocks[kind][target] = dict(self.blocks[kind][source])

    def map_blocks(self, kind, slot, first_chunk, blocks):
        self.tables |= {(kind, slot, chunk): block for chunk, block in enumerate(blocks, first_chunk)}

    def copy_state(self, source_slot, target_slot, length):
        self.states[target_slot] = self.states[source_slot]

    def append(self, sequence, tokens):
        """Check all that the first of the tokens would look at."""
        start = len(sequence.tokens)
        if start and self.size.has_state:
            assert self.states[sequence.slot] == sequence.tokens
        sequence.tokens += tokens
        self.states[sequence.slot] = list(sequence.tokens)
        for kind in self.kinds:
            first = max(0, start + 1 - self.size.window) if kind is BlockKind.WINDOW else 0
            for position in range(first, len(sequence.tokens)):
                block = self.blocks[kind][self.tables[kind, sequence.slot, position // 128]]
                if position >= start:
                    block[position] = sequence.tokens[position]
                assert block[position] == sequence.tokens[position]


@pytest.mark.parametrize("state", [{}, {"has_state": True, "checkpoints": 4}], ids=["no state", "state"])
@pytest.mark.parametrize("window", [{}, {"window": 100, "window_blocks": 12}], ids=["no window", "window"])
def test_whatever_is_done_every_sequence_sees_its_own_tokens_and_no_block_is_lost(state, window):
    size = PoolSize(context=700, sequences=3, blocks=9, **state, **window)
    store = TokenStore(size)
    pool = SequencePool(size, [store])
    chance = random.Random(1)
    sequences = [pool.acquire() for _ in range(3)]
    seen = [[]]
    reused = 0
    for _ in range(1500):
        sequence = chance.choice(sequences)
        match chance.choice(["grow"] * 4 + ["remember", "mark", "resume", "rewind", "release"]):
            case "grow":
                tokens = [chance.randrange(1000) for _ in range(chance.choice([1, 28, 128]))]
                end = len(sequence.tokens) + len(tokens)
                if end <= size.context and pool.can_hold({sequence: end}):
                    pool.prepare(sequence, end)
                    store.append(sequence, tokens)
            case "remember":
                pool.remember(sequence, is_common=chance.random() < 0.2)
                seen.append(list(sequence.tokens))
            case "mark":
                pool.mark(sequence)
            case "resume":
                wanted = chance.choice(seen[-4:])[: chance.choice([200, 700])]
                pool.resume(sequence, wanted)
                assert sequence.tokens == wanted[: len(sequence.tokens)]
                reused += len(sequence.tokens)
            case "rewind":
                pool.rewind(sequence, max(0, len(sequence.tokens) - chance.choice([3, 150])))
            case "release":
                pool.release(sequence)
                sequences[sequences.index(sequence)] = pool.acquire()
        usage = pool.usage()
        for counts in (usage.blocks, usage.checkpoints):
            assert counts.running + counts.cached + counts.free == counts.total
    assert reused > 5000


def test_a_great_many_short_conversations_are_not_all_kept():
    pool = SequencePool(PoolSize(context=128, sequences=1, blocks=1000), stores=[])
    for token in range(300):
        sequence = pool.acquire()
        pool.prepare(sequence, 1)
        sequence.tokens.append(token)
        pool.remember(sequence)
        pool.release(sequence)
    assert (pool.usage().prefixes, pool.usage().blocks.free) == (256, 1000 - 256)
    assert [pool.known_length([token]) for token in (43, 44)] == [0, 1]


def test_sequences_that_outgrow_the_pool_are_refused_with_the_remedy(chat_model):
    with Runner(open_model(chat_model), Settings(threads=1, context=128, parallel=2, kv_pool=128)) as runner:
        runner.evaluate(runner.sequences.acquire(), [1])
        with pytest.raises(InputError, match=r"128 tokens of the KV pool\. Lower --parallel, or raise --kv-pool"):
            runner.evaluate(runner.sequences.acquire(), [1])


def test_memory_is_taken_as_it_is_used_and_a_window_takes_little():
    settings = Settings(threads=1, context=32768, batch=64, kv_type="f16")  # whose blocks are whole pages
    with Runner(open_model(model_file("small_gemma")), settings) as runner:
        assert not runner.kv_cache.used_regions
        runner.evaluate(runner.sequences.acquire(), some_tokens(1280))
        assert runner.sequences.usage().blocks.running == 10 + 3
        used_bytes = sum(region.size_bytes for _, region in runner.kv_cache.used_regions)
        size = replace(runner.pool_size, blocks=10, window_blocks=3)
        assert used_bytes == pool_bytes(runner.plan.operations, size, F16)


@pytest.mark.parametrize(("spare_contexts", "expected"), [(100, 32768), (7, 16384), (0, 4096)])
def test_the_default_context_is_as_long_as_memory_allows(spare_contexts, expected, tmp_path):
    model = random_model()
    model.metadata["llama.context_length"] = 100_000
    plan = build_plan(open_model(model.write(tmp_path / "m.gguf")))
    arranged = arrange(made_up_machine(), Settings())
    least = footprint(plan, arranged)
    free = FreeMemory(least.total_bytes + spare_contexts * least.kv_bytes, {})
    assert fitting_context(plan, arranged, free) == expected


def test_checkpoints_count_in_the_memory_that_a_model_needs():
    plan = build_plan(open_model(model_file("qwen35")))
    one, two = (footprint(plan, arrange(made_up_machine(), Settings(kv_pool=1, parallel=n))) for n in (1, 2))
    matrix_bytes = sum(4 * op.heads * op.head_columns**2 for op in plan.recurrences if hasattr(op, "heads"))
    assert two.kv_bytes - one.kv_bytes >= 3 * matrix_bytes > 0


@pytest.mark.parametrize("name", ["qwen3", "deepseek2", "gemma4", "gpt-oss"])
def test_a_quantised_cache_gives_nearly_the_same_logits(name):
    logits = []
    for kv_type in ("f16", "q8_0"):
        with Runner(open_model(model_file(name)), Settings(threads=1, context=200, kv_type=kv_type)) as runner:
            logits.append(runner.evaluate(runner.sequences.acquire(), some_tokens(200), outputs=200))
    errors = np.square(logits[1] - logits[0]).mean(axis=1) / np.square(logits[0]).mean(axis=1)
    assert 0 < np.median(errors) < 1e-3
