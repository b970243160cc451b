"""One GPU's part of a plan as the steps that its stream is given, in one kind of pass."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.cuda.kernels.buffers import Rows
from rigtune.engine.plan import operations, transfers
from rigtune.engine.plan.operations import GatedProject, Project
from rigtune.engine.runtime.batch import Pass
from rigtune.engine.runtime.gpu.binding import attention, mixtures, products, recurrence, rows
from rigtune.engine.runtime.gpu.binding.binder import Enqueue, GpuBinder, GpuStep, LoadedGpu
from rigtune.engine.runtime.memory.mailboxes import Mailboxes

_BINDINGS: dict[type, Callable[[GpuBinder, Any], None]] = {
    operations.Normalise: rows.bind_normalise,
    operations.Multiply: rows.bind_multiply,
    operations.Scatter: rows.bind_scatter,
    operations.Agreement: rows.bind_agreement,
    operations.Project: products.bind_project,
    operations.GatedProject: products.bind_gated_project,
    operations.Route: mixtures.bind_route,
    operations.Combine: mixtures.bind_combine,
    operations.Convolve: recurrence.bind_convolve,
    operations.DeltaRule: recurrence.bind_delta_rule,
    operations.Index: attention.bind_index,
    operations.Attention: attention.bind_attention,
    transfers.Send: rows.bind_send,
    transfers.Receive: rows.bind_receive,
}


class GpuProgram:
    """The output matrix writes straight to pinned memory, which has room for the tokens of a decode batch."""

    def __init__(self, loaded: LoadedGpu, kind: Pass, mailboxes: Mailboxes, pinned_logits: NDArray[np.float32]) -> None:
        self.seconds: dict[str, float] = defaultdict(float)  # by the name of a step, over the batches that were timed
        self.link_bytes = 0  # over all batches
        self._loaded = loaded
        self._binder = GpuBinder(loaded, kind, mailboxes)
        self._pinned_logits = pinned_logits
        self._mapped_logits = loaded.device.mapped(pinned_logits.ctypes.data)
        self._output: Project | None = None
        self._graphs: dict[int, int] = {}  # by the number of tokens
        self._events: list[int] = []  # for timing
        self._bind(kind)
        self._steps = self._binder.steps
        self._token_bytes = sum(step.link_bytes_per_token for step in self._steps)
        if self._output and self._binder.decoding:
            self._binder.add("output", self._output_from(0))
        elif self._output:
            self._output_from(0)  # so that its kernel is loaded

    def prepare(self, token_count: int, timed: bool) -> None:
        """All that may wait for the whole card. It comes before any device starts, since theirs may wait for it."""
        device = self._loaded.device
        if timed:
            self._events += [device.event(timed=True) for _ in range(len(self._events), len(self._steps) + 1)]
        elif self._uses_graphs and token_count not in self._graphs:
            self._graphs[token_count] = device.capture(self._loaded.stream, lambda: self._enqueue(token_count, 0))

    def run(self, token_count: int, logits: NDArray[np.float32], timed: bool) -> None:
        """Returns once the GPU has finished."""
        stream = self._loaded.stream
        first_output = token_count - len(logits)
        if self._uses_graphs and not timed:
            stream.launch_graph(self._graphs[token_count])
        else:
            self._enqueue(token_count, first_output, timed)
        stream.finish()
        if timed:
            self._add_times()
        self._count_traffic(token_count, first_output)
        if self._output and self._binder.decoding:
            logits[:] = self._pinned_logits[first_output:token_count]
        elif self._output:
            self._fetch_logits(first_output, logits, timed)

    @property
    def _uses_graphs(self) -> bool:
        """A prompt's batches differ in size, and their launches cost little beside their work."""
        return self._binder.decoding and self._loaded.flags.allows_graphs

    def _bind(self, kind: Pass) -> None:
        binder = self._binder
        part = self._loaded.layout.parts[kind][self._loaded.gpu]
        remaining = enumerate(part.operations)
        for index, operation in remaining:
            binder.outputs_only = index >= part.storing_count and not binder.decoding
            if isinstance(operation, Project) and part.logits in operation.writes:
                self._output = operation
            elif isinstance(operation, GatedProject) and operation.routing:
                _, down = next(remaining)
                assert isinstance(down, Project)
                mixtures.bind_experts(binder, operation, down)
            else:
                _BINDINGS[type(operation)](binder, operation)

    def _enqueue(self, token_count: int, first_output: int, timed: bool = False) -> None:
        stream = self._loaded.stream
        self._loaded.tables.upload(stream, token_count)
        for index, step in enumerate(self._steps):
            if timed:
                stream.record(self._events[index])
            if tokens := _tokens_of(step, token_count, first_output):
                step.enqueue(tokens)
        if timed:
            stream.record(self._events[len(self._steps)])

    def _add_times(self) -> None:
        for step, start, end in zip(self._steps, self._events, self._events[1:], strict=False):
            self.seconds[step.name] += self._loaded.device.seconds_between(start, end)

    def _count_traffic(self, token_count: int, first_output: int) -> None:
        if self._binder.decoding:  # every step takes every token, and a token cannot spare a walk through them
            self.link_bytes += token_count * self._token_bytes
        else:
            for step in self._steps:
                if tokens := _tokens_of(step, token_count, first_output):
                    self.link_bytes += step.link_bytes + len(tokens) * step.link_bytes_per_token
        if self._output:
            self.link_bytes += (token_count - first_output) * self._pinned_logits.strides[0]

    def _fetch_logits(self, first_output: int, logits: NDArray[np.float32], timed: bool) -> None:
        stream = self._loaded.stream
        for start in range(0, len(logits), len(self._pinned_logits)):
            piece = logits[start : start + len(self._pinned_logits)]
            first = first_output + start
            enqueue = self._output_from(first)
            if timed:
                stream.record(self._events[0])
            enqueue(range(first, first + len(piece)))
            if timed:
                stream.record(self._events[1])
            stream.finish()
            if timed:
                self.seconds["output"] += self._loaded.device.seconds_between(*self._events[:2])
            piece[:] = self._pinned_logits[: len(piece)]

    def _output_from(self, first_token: int) -> Enqueue:
        """That token's logits are the first row of the pinned memory."""
        op = self._output
        assert op
        [(linear, logits)] = op.parts
        stride_bytes = self._pinned_logits.strides[0]
        out = Rows(self._mapped_logits - first_token * stride_bytes, stride_bytes, logits.columns)
        return products.product_launcher(self._binder, op.source, linear, out, project=op)


def _tokens_of(step: GpuStep, token_count: int, first_output: int) -> range:
    return range(first_output if step.outputs_only else 0, token_count)
