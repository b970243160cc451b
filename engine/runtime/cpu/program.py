"""A plan as the table of steps that the workers of one node walk. A decode program takes one token."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rigtune.engine.expert_cache.policy import LEARN
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.threads import worker
from rigtune.engine.kernels.weights.tile_product import tile_product
from rigtune.engine.plan import operations
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.runtime.cpu.binding import attention, products, recurrence, rows
from rigtune.engine.runtime.cpu.binding.binder import Binder, Loaded

_ATTENDING = [attention.STORE_BATCH, attention.ATTEND_BATCH, attention.ATTEND_SPANS, attention.MERGE_SPANS]
# Each with the kernels that it uses, which are compiled before the weights load.
_BINDINGS: dict[type, tuple[Callable[[Binder, Any], None], list[Kernel]]] = {
    operations.Embed: (rows.embed, [rows.EMBED]),
    operations.EmbedNgrams: (rows.embed_ngrams, [rows.EMBED_NGRAMS, rows.MULTIPLY]),
    operations.Normalise: (rows.normalise, [rows.NORMALISE]),
    operations.Multiply: (rows.multiply, [rows.MULTIPLY]),
    operations.Scatter: (rows.scatter, [rows.SCATTER]),
    operations.Agreement: (rows.agreement, [rows.AGREEMENT]),
    operations.Project: (products.project, [products.PROJECT]),
    operations.GatedProject: (products.gated_project, [products.GATED_PROJECT]),
    operations.Route: (products.route, [products.ROUTE, products.NOTE, products.SORT, LEARN]),
    operations.Combine: (products.combine, [products.COMBINE]),
    operations.Convolve: (recurrence.convolve, [recurrence.CONVOLVE]),
    operations.DeltaRule: (recurrence.delta_rule, [recurrence.DELTA_RULE]),
    operations.Index: (attention.index, [attention.STORE_BLOCKS, attention.CHOOSE_BLOCKS]),
    operations.Attention: (attention.attend, [*_ATTENDING, attention.KV_PRODUCT, rows.MULTIPLY]),
}


def step_kernels(plan: Plan) -> list[Kernel]:
    steps = [kernel for operation in plan.operations for kernel in _BINDINGS[type(operation)][1]]
    return steps + [Kernel(tile_product, weight_type=matrix.type) for _, matrix in plan.products()]


class Program:
    def __init__(self, loaded: Loaded, tokens: int, home: int, node: int) -> None:
        self._binder = binder = Binder(loaded, tokens, home, node)
        for operation in loaded.plan.operations:
            _BINDINGS[type(operation)][0](binder, operation)
            binder.stored(operation)
        self.steps, self.buffers = binder.steps, binder.buffers
        entries = [(s.kernel.address, s.arguments.ctypes.data, s.repeated, s.waits, s.outputs_only) for s in self.steps]
        self.address = binder.keep(np.array(entries, worker.STEP))
