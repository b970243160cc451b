"""Measures a card's memory and its link, and a large product against the first."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rigtune.engine.checking.verdicts import Check, rate
from rigtune.engine.cuda.cards import Card
from rigtune.engine.cuda.device import Device
from rigtune.engine.cuda.kernels.buffers import LANES_BYTES, NO_ROWS, Rows
from rigtune.engine.cuda.kernels.products import decode
from rigtune.engine.cuda.kernels.products.product import Matrix, Product
from rigtune.engine.cuda.kernels.routing import Choices
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.streams import Stream
from rigtune.engine.model.layouts import LAYOUTS, TILE_ROWS
from rigtune.engine.runtime.memory.regions import Region

_MOST_BYTES = 512 * 2**20  # several times the largest L2 cache
_PINNED_BYTES = 64 * 2**20
_COLUMNS = 8192
_ROUND_SECONDS = 0.02  # at least, so that the launch and the wake-up count for little
_ROUNDS = 3


class Limits(NamedTuple):
    memory_bytes_per_second: float  # read and written together, by a copy
    link_bytes_per_second: float


def check_limits(card: Card) -> tuple[Check, Limits]:
    """It passes if what went over the link and through the card's memory comes back unchanged."""
    pinned = Region(_PINNED_BYTES, huge_pages=True)
    pinned.bytes[:] = np.random.default_rng(0).integers(0, 256, _PINNED_BYTES, np.uint8)
    with Device(card) as device:
        size_bytes = max(2 * _PINNED_BYTES, min(_MOST_BYTES, device.free_bytes() // 2 // _PINNED_BYTES * _PINNED_BYTES))
        half_bytes = size_bytes // 2
        memory = device.allocate(size_bytes)
        device.pin(pinned.address, _PINNED_BYTES)
        stream = device.stream()
        device.clear(memory, size_bytes)
        device.synchronise()
        product_rates = {name: _product_rate(device, stream, name, memory, size_bytes) for name in ("Q4_K", "Q8_0")}
        link = _PINNED_BYTES / _seconds(stream, lambda: stream.upload(memory, pinned.address, _PINNED_BYTES))
        copying = size_bytes / _seconds(stream, lambda: stream.copy(memory + half_bytes, memory, half_bytes))
        returned = np.empty_like(pinned.bytes)
        device.read(memory + half_bytes, returned)
    is_whole = np.array_equal(returned, pinned.bytes)
    products = ", ".join(f"{name} {rate(speed)} ({speed / copying:.0%})" for name, speed in product_rates.items())
    evidence = (
        f"{'Bytes came back unchanged' if is_whole else 'Bytes came back changed'}. PCIe {rate(link)}. "
        f"Memory {rate(copying)}, by a copy. A large matrix-vector product reads {products}."
    )
    return Check.of(f"GPU {card.index}: memory and link", is_whole, evidence), Limits(copying, link)


def _product_rate(device: Device, stream: Stream, weight_type: str, memory: int, size_bytes: int) -> float:
    """Of zeros, which take as long as any other weights."""
    tile_bytes = LAYOUTS[weight_type].tile_bytes(_COLUMNS)
    tiles = size_bytes // tile_bytes
    source = Rows(memory, stride_bytes=0, columns=_COLUMNS, codes_offset_bytes=4 * _COLUMNS)
    out = Rows(device.allocate(tiles * LANES_BYTES), stride_bytes=0, columns=tiles * TILE_ROWS)
    matrix = Matrix(memory, 0, tiles, tile_bytes, _COLUMNS, bias=0, activation=0, limit=0.0)
    product = Product(source, 1, matrix, Choices(NO_ROWS, 1, 0), 1.0, NO_ROWS, out, accumulate=False)
    kernel = Kernel(decode.multiply_row, decode.DECODE_WARPS, (weight_type,))
    launch = device.bind(kernel, {"product": product}, decode.DECODE_WARPS * LANES_BYTES)
    return tiles * tile_bytes / _seconds(stream, lambda: stream.launch(launch, (1, tiles, 1), range(1)))


def _seconds(stream: Stream, enqueue: Callable[[], None]) -> float:
    def timed(count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            enqueue()
        stream.finish()
        return (time.perf_counter() - started) / count

    timed(1)
    count = int(_ROUND_SECONDS / timed(1)) + 1
    return statistics.median(timed(count) for _ in range(_ROUNDS))
