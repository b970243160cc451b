"""One GPU's part of a plan as the steps that its stream is given, in one kind of pass."""

import time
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
from rigtune.engine.runtime.gpu.timing import StepTimer
from rigtune.engine.runtime.memory.mailboxes import Mailboxes
from rigtune.engine.runtime.memory.regions import Region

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

    def __init__(
        self,
        loaded: LoadedGpu,
        kind: Pass,
        mailboxes: Mailboxes,
        pinned_logits: NDArray[np.float32],
        pin: Callable[[int], Region],
    ) -> None:
        # Over all batches.
        self.busy_seconds = 0.0
        self.link_bytes = 0

        self._loaded = loaded
        self._part = loaded.layout.parts[kind][loaded.gpu]
        waits = sum(isinstance(operation, transfers.Receive) for operation in self._part.operations)
        self._wait_clocks = pin(16 * waits).bytes[: 16 * waits].view(np.int64).reshape(waits, 2)
        self._binder = GpuBinder(loaded, kind, mailboxes, self._wait_clocks)
        self._pinned_logits = pinned_logits
        self._mapped_logits = loaded.device.mapped(pinned_logits.ctypes.data)
        self._output: Project | None = None
        self._graphs: dict[tuple[int, bool], int] = {}  # by the number of tokens, and whether steps are timed
        self._bind()
        self._steps = self._binder.steps
        self._token_bytes = sum(step.link_bytes_per_token for step in self._steps)
        self._timer: StepTimer | None = None

    @property
    def step_seconds(self) -> dict[str, float]:
        """By name, over the batches that were timed."""
        return self._timer.seconds if self._timer else {}

    def prepare(self, token_count: int, timed: bool) -> None:
        """All that may wait for the whole card. It comes before any device starts, since theirs may wait for it."""
        device = self._loaded.device
        stream = self._loaded.stream
        if timed and not self._timer:
            self._timer = StepTimer(device, stream, [step.name for step in self._steps])
        if self._uses_graphs and (token_count, timed) not in self._graphs:
            self._graphs[token_count, timed] = device.capture(stream, lambda: self._enqueue(token_count, 0, timed))

    def run(self, token_count: int, logits: NDArray[np.float32], timed: bool) -> None:
        """Returns once the GPU has finished."""
        started = time.perf_counter()
        stream = self._loaded.stream
        first_output = token_count - len(logits)
        self._wait_clocks.fill(0)
        if self._uses_graphs:
            stream.launch_graph(self._graphs[token_count, timed])
        else:
            self._enqueue(token_count, first_output, timed)
        stream.finish()
        if timed and self._timer:
            self._timer.add_batch()
        if self._output:
            self._fetch_logits(first_output, logits)
        waited_ns = int((self._wait_clocks[:, 1] - self._wait_clocks[:, 0]).sum())
        self.busy_seconds += max(0.0, time.perf_counter() - started - waited_ns / 1e9)
        self._count_traffic(token_count, first_output)

    @property
    def _uses_graphs(self) -> bool:
        """A prompt's batches differ in size, and their launches cost little beside their work."""
        return self._binder.decoding and self._loaded.flags.allows_graphs

    def _bind(self) -> None:
        binder = self._binder
        part = self._part
        remaining = enumerate(part.operations)
        for index, operation in remaining:
            binder.outputs_only = index >= part.storing_count and not binder.decoding
            if isinstance(operation, Project) and part.logits in operation.writes:
                self._output = operation
                binder.add("output", self._write_first_logits())
            elif isinstance(operation, GatedProject) and operation.routing:
                _, down = next(remaining)
                assert isinstance(down, Project)
                mixtures.bind_experts(binder, operation, down)
            else:
                _BINDINGS[type(operation)](binder, operation)

    def _enqueue(self, token_count: int, first_output: int, timed: bool) -> None:
        timer = self._timer if timed else None
        self._loaded.tables.upload(self._loaded.stream, token_count)
        for index, step in enumerate(self._steps):
            if timer:
                timer.reach(index, self._uses_graphs)
            if tokens := _tokens_of(step, token_count, first_output):
                step.enqueue(tokens)
        if timer:
            timer.reach(len(self._steps), self._uses_graphs)

    def _count_traffic(self, token_count: int, first_output: int) -> None:
        if self._binder.decoding:  # every step takes every token, and a token cannot spare a walk through them
            self.link_bytes += token_count * self._token_bytes
        else:
            for step in self._steps:
                if tokens := _tokens_of(step, token_count, first_output):
                    self.link_bytes += step.link_bytes + len(tokens) * step.link_bytes_per_token
        if self._output:
            self.link_bytes += (token_count - first_output) * self._pinned_logits.strides[0]

    def _write_first_logits(self) -> Enqueue:
        """In decoding those are all of them."""
        from_the_start = self._output_from(0)
        if self._binder.decoding:
            return from_the_start
        return lambda tokens: self._output_from(tokens.start)(tokens[: len(self._pinned_logits)])

    def _fetch_logits(self, first_output: int, logits: NDArray[np.float32]) -> None:
        if self._binder.decoding:
            logits[:] = self._pinned_logits[first_output : first_output + len(logits)]
            return
        for start in range(0, len(logits), len(self._pinned_logits)):
            piece = logits[start : start + len(self._pinned_logits)]
            if start:
                first = first_output + start
                self._output_from(first)(range(first, first + len(piece)))
                self._loaded.stream.finish()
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
