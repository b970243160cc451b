"""The real engine, arranged for a machine that is not there, with weights that take no memory."""

import mmap
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from rigtune import Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.plan.operations import Attention
from rigtune.engine.runtime.cpu.thread_pool import ThreadPool
from rigtune.engine.runtime.memory.weights import Weights
from rigtune.engine.runtime.runner import Runner


class _Zeros:
    """Memory that cannot be written, all of whose pages are therefore one."""

    def __init__(self, size_bytes):
        self._mapping = mmap.mmap(-1, max(1, size_bytes), mmap.MAP_PRIVATE, mmap.PROT_READ)
        self._mapping.madvise(mmap.MADV_HUGEPAGE)
        self.address = np.frombuffer(self._mapping, np.uint8).ctypes.data

    @classmethod
    def allocate(cls, size_bytes, policy):
        return cls(size_bytes)


class _HollowRunner(Runner):
    def _load_weights(self):
        with patch.object(Weights, "_load_matrices"):
            self.weights = Weights(self.plan, self.arrangement, _Zeros, self._report)


def _start_no_threads(pool):
    pool._started = []


@contextmanager
def hollow_runner(model, plan, topology, threads, placement, depth):
    settings = Settings(threads=threads, placement=placement, context=depth + 1, kv_pool=depth + 1, batch=128)
    with (
        patch("rigtune.engine.machine.memory.pages.set_policy"),
        patch("rigtune.engine.runtime.batch._DECODE_TOKENS", 1),  # leaves fewer activations to flush
        patch.object(ThreadPool, "_start", _start_no_threads),
        _HollowRunner(model, settings, topology=topology, plan=plan, free=FreeMemory(None, {})) as runner,
    ):
        yield runner


def distinct_layers(model):
    """Return a plan with one layer of each kind, and how many of the model's each of those stands for."""
    plan = build_plan(model)
    layers = grouped((operation for operation in plan.operations if operation.layer is not None), lambda op: op.layer)
    counts = Counter({None: 1})
    examples = {}
    # A layer's start depends on how the one before it ended, so that is part of its kind.
    for before, operations in zip([[], *layers], layers, strict=False):
        kind = (len(before), *map(_shape, operations))
        counts[examples.setdefault(kind, operations[0].layer)] += 1
    for operation in plan.operations:
        if isinstance(operation, Attention) and operation.layer in counts:
            counts[operation.cache_layer] += 0  # a borrowed cache needs its owner
    return replace(plan, operations=tuple(op for op in plan.operations if op.layer in counts)), counts


def _shape(operation):
    matrices = tuple((linear.weight.type, linear.weight.shape) for linear in operation.linears)
    if isinstance(operation, Attention):
        return operation.window, operation.stores, operation.sparsity
    return type(operation), matrices
