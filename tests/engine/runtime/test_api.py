import os
import threading
import time

import numpy as np
import psutil
import pytest

import rigtune
from support.models import some_tokens


@pytest.fixture
def engine(chat_model):
    with rigtune.Engine(chat_model, rigtune.Settings(context=64)) as engine:
        yield engine


def test_the_public_names():
    assert [getattr(rigtune, name).__name__ for name in rigtune.__all__] == [
        "Engine",
        "InputError",
        "RigtuneError",
        "Settings",
    ]


def test_logits_start_from_an_empty_context_each_time(engine):
    tokens = engine.tokenize("hello")
    first = engine.logits(tokens)
    engine.logits(some_tokens(64))
    assert (first.shape, first.dtype) == ((3, 290), np.float32)
    assert (engine.logits(tokens) == first).all()
    assert engine.logits([]).shape == (0, 290)


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [([290], "from 0 to 289"), ([-1], "from 0"), ([1.5], "whole"), ("hi", "tokenize"), ([1] * 65, "context of 64")],
)
def test_bad_tokens_are_refused(engine, tokens, cause):
    with pytest.raises(rigtune.InputError, match=cause):
        engine.logits(tokens)


def test_closing_ends_the_threads_and_leaves_the_caller_unpinned(chat_model):
    before = (threading.active_count(), os.sched_getaffinity(0))
    with rigtune.Engine(chat_model) as engine:
        engine.logits([1, 2])
    assert (threading.active_count(), os.sched_getaffinity(0)) == before
    with pytest.raises(rigtune.RigtuneError, match="closed"):
        engine.logits([1])


def test_idle_workers_use_no_cpu(engine):
    def worker_seconds():
        ids = {thread.native_id for thread in threading.enumerate() if thread.name == "rigtune-worker"}
        return {t.id: t.user_time + t.system_time for t in psutil.Process().threads() if t.id in ids}

    engine.logits([1, 2])
    engine.logits([1])
    time.sleep(0.5)
    if not (before := worker_seconds()):
        pytest.skip("one core has no workers")
    time.sleep(0.3)
    assert worker_seconds() == before


def test_more_threads_than_cpus_run_with_a_warning(chat_model, engine):
    crowded = rigtune.Settings(threads=len(os.sched_getaffinity(0)) + 1)
    with pytest.warns(RuntimeWarning, match="threads share"), rigtune.Engine(chat_model, crowded) as other:
        assert (other.logits([1, 2, 3]) == engine.logits([1, 2, 3])).all()
