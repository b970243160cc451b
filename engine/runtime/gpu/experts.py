"""How experts that live in host memory reach a GPU: into the cache's slots, or streamed through for a long prompt."""

import os
import threading
from collections import deque
from contextlib import suppress
from queue import SimpleQueue

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.cuda.device import Device
from rigtune.engine.cuda.streams import Stream
from rigtune.engine.expert_cache.banks import Bank, Mixture
from rigtune.engine.model.layouts import tile_bytes
from rigtune.engine.runtime.gpu.account import STREAM_BUFFERS
from rigtune.engine.runtime.memory.weights import Weights


class HostExperts:
    """The host's tiles are pinned, so the GPU's copy engine reads them where they lie, and no core copies."""

    def __init__(self, weights: Weights, nearest_home: int) -> None:
        self._weights = weights
        self._nearest_home = nearest_home

    def upload(self, stream: Stream, mixture: Mixture, experts: range, target: int) -> None:
        """Fill a run of slots. A row split has dealt each matrix's tiles among the homes, and they join again here."""
        for linear, offset in zip(mixture.linears, mixture.offsets, strict=False):
            size_bytes = tile_bytes(linear.weight)
            for address, tiles in self._weights.slices_of(linear.weight, self._nearest_home):
                slice_bytes = len(tiles) * size_bytes
                first = target + offset + tiles.start * size_bytes
                source = address + experts.start * slice_bytes
                stream.upload_rows(first, mixture.slot_bytes, source, slice_bytes, len(experts))


class CacheBanks:
    """One GPU's banks, and the thread that fills their slots on a stream of its own."""

    def __init__(self, device: Device, banks: dict[int, Bank], source: HostExperts, cpus: list[int]) -> None:
        """`banks` are by their first slots."""
        self.arrived: deque[int] = deque()  # slots whose uploads have ended
        self.uploaded_bytes = 0
        self.failure: RigtuneError | None = None
        self._device = device
        self._source = source
        self._stream = device.stream()
        self._starts = {}
        address = device.allocate(sum(bank.size_bytes for bank in banks.values()))
        for first_slot, bank in banks.items():
            self._starts.update(dict.fromkeys(bank.members, address - first_slot * bank.slot_bytes))
            address += bank.size_bytes

        self._waiting: SimpleQueue[tuple[int, Mixture, int] | None] = SimpleQueue()
        self._closing = False
        self._thread = threading.Thread(target=self._upload_all, name="rigtune-upload", daemon=True)
        self._thread.start()
        with suppress(OSError):
            os.sched_setaffinity(self._thread.native_id or 0, cpus)

    def slot_zero(self, mixture: Mixture) -> int:
        """Slots are numbered through all banks, so this is where its bank's would start if it held them all."""
        return self._starts[mixture.index]

    def enqueue(self, slot: int, mixture: Mixture, expert: int) -> None:
        self._waiting.put((slot, mixture, expert))

    def close(self) -> None:
        self._closing = True
        self._waiting.put(None)
        self._thread.join()

    def _upload_all(self) -> None:
        try:
            self._device.enter()
            while (upload := self._waiting.get()) and not self._closing:
                slot, mixture, expert = upload
                target = self.slot_zero(mixture) + slot * mixture.slot_bytes
                self._source.upload(self._stream, mixture, range(expert, expert + 1), target)
                self._stream.finish()
                self.uploaded_bytes += mixture.slot_bytes
                self.arrived.append(slot)
        except RigtuneError as error:
            self.failure = error


class Conveyor:
    """Buffers that take turns. The link fills one with the next experts while the GPU computes from the other."""

    def __init__(self, device: Device, size_bytes: int, source: HostExperts) -> None:
        start = device.allocate(size_bytes)
        self.buffers = [start + turn * (size_bytes // STREAM_BUFFERS) for turn in range(STREAM_BUFFERS)]
        self._source = source
        self._link = device.stream()
        self._filled = [device.event() for _ in self.buffers]
        self._emptied = [device.event() for _ in self.buffers]
        self._turns = 0

    def next_turn(self) -> int:
        self._turns += 1
        return self._turns % STREAM_BUFFERS

    def fill(self, turn: int, mixture: Mixture, experts: range, computing: Stream) -> None:
        """The host asks long before the GPU gets here, so the upload starts as soon as the buffer is free."""
        self._link.wait_for_event(self._emptied[turn])
        self._source.upload(self._link, mixture, experts, self.buffers[turn])
        self._link.record(self._filled[turn])
        computing.wait_for_event(self._filled[turn])

    def empty(self, turn: int, computing: Stream) -> None:
        computing.record(self._emptied[turn])
