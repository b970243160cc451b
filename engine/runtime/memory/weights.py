"""Loads a model's tensors: matrices are repacked into their homes, and tables stay mapped."""

import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Progress, Report
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.weights import repack
from rigtune.engine.machine.arrangement import Arrangement, Home
from rigtune.engine.model.layouts import TILE_ROWS, tile_bytes
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Convolve
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.memory.regions import Allocator, Region
from rigtune.engine.runtime.memory.slicing import HomeLayout, divide
from rigtune.engine.runtime.pinning import run_pinned

_READ_BYTES = 2**20  # small enough to be in the cache still when it is repacked
_MAX_LOADERS = 32  # more only queue for the disk and the GIL


@dataclass(frozen=True)
class _Piece:
    matrix: Tensor
    first_row: int  # counted through all experts
    rows: int
    address: int
    size_bytes: int  # once repacked


def loading_kernels(plan: Plan) -> list[Kernel]:
    repacking = [Kernel(repack.repack, weight_type=matrix.type) for _, matrix in plan.products()]
    return repacking + [Kernel(repack.expand, weight_type=tensor.type) for tensor in (*plan.tables, *plan.vectors)]


class Weights:
    def __init__(self, plan: Plan, arrangement: Arrangement, allocator: Allocator, report: Report) -> None:
        self.layout = arrangement.weight_layout
        self.home_layouts = divide(plan, arrangement)
        self.regions = [
            allocator.allocate(held.size_bytes, home.policy)
            for home, held in zip(arrangement.homes, self.home_layouts, strict=True)
        ]
        paths = {tensor.path for tensor in (*plan.tables, *plan.vectors, *self.home_layouts[0].slices)}
        try:
            with ExitStack() as stack:
                files = {path: stack.enter_context(path.open("rb")).fileno() for path in paths}
                self.tables = {table: _map(files[table.path], table) for table in plan.tables}
                filters = {operation.filter for operation in plan.operations if isinstance(operation, Convolve)}
                self.vectors = {v: _expand(files[v.path], v, transposed=v in filters) for v in plan.vectors}
                self._load_matrices(files, arrangement, report)
        except OSError as error:
            raise InputError(f"Cannot read the model: {error.strerror}. Check the file and its disk.") from error

    def copy_expert(self, matrix: Tensor, expert: int, into: NDArray[np.uint8]) -> None:
        """Gather an expert's tiles, which row split has dealt among the homes."""
        size_bytes = tile_bytes(matrix)
        copied_tiles = 0
        for held, region in zip(self.home_layouts, self.regions, strict=True):
            tiles = held.slices[matrix].tiles
            if tiles.start == copied_tiles:  # a mirror's first home has them all
                start = held.slices[matrix].offset_bytes + expert * len(tiles) * size_bytes
                end = start + len(tiles) * size_bytes
                into[tiles.start * size_bytes : tiles.stop * size_bytes] = region.bytes[start:end]
                copied_tiles = tiles.stop

    def _load_matrices(self, files: dict[Path, int], arrangement: Arrangement, report: Report) -> None:
        lock = threading.Lock()
        cancelled = threading.Event()
        total_bytes = sum(held.size_bytes for held in self.home_layouts)
        taken_bytes = 0

        def load(pieces: Iterator[_Piece]) -> None:
            nonlocal taken_bytes
            rows = np.empty(0, np.uint8)
            while not cancelled.is_set():
                with lock:
                    if (piece := next(pieces, None)) is None:
                        return
                    taken_bytes += piece.size_bytes
                matrix = piece.matrix
                size_bytes = piece.rows * matrix.row_bytes
                rows = rows if len(rows) >= size_bytes else np.empty(size_bytes, np.uint8)
                _read(files[matrix.path], matrix, piece.first_row, rows[:size_bytes])
                kernel = Kernel(repack.repack, matrix.type)
                kernel(piece.address, rows.ctypes.data, piece.rows, matrix.columns)

        work = []
        for home, held, region in zip(arrangement.homes, self.home_layouts, self.regions, strict=True):
            loader = partial(load, _pieces(held, region))
            work += [(cpu, loader) for cpu in _loader_cpus(home, arrangement)]
        report(Progress("Loading weights", 0, total_bytes))
        run_pinned(work, lambda: report(Progress("Loading weights", taken_bytes, total_bytes)), cancelled.set)


def _loader_cpus(home: Home, arrangement: Arrangement) -> list[int]:
    served = arrangement.node_cpus
    groups = [served[node] for node in home.nodes if node in served] or list(served.values())
    each = max(1, _MAX_LOADERS // (len(arrangement.homes) * len(groups)))
    return [cpu for cpus in groups for cpu in cpus[:each]]


def _pieces(held: HomeLayout, region: Region) -> Iterator[_Piece]:
    for matrix, part in held.slices.items():
        address = region.address + part.offset_bytes
        tiles_per_piece = max(1, _READ_BYTES // tile_bytes(matrix))
        for expert in range(matrix.experts):
            for first in part.tiles[::tiles_per_piece]:
                end = min(part.tiles.stop, first + tiles_per_piece)
                rows = min(matrix.rows, end * TILE_ROWS) - first * TILE_ROWS
                size_bytes = (end - first) * tile_bytes(matrix)
                yield _Piece(matrix, expert * matrix.rows + first * TILE_ROWS, rows, address, size_bytes)
                address += size_bytes


def _changed(tensor: Tensor) -> InputError:
    return InputError(f"{tensor.path} became shorter while it was loading. Wait until it is whole, then try again.")


def _read(file: int, tensor: Tensor, first_row: int, into: NDArray[np.uint8]) -> None:
    for rows in tensor.file_runs(first_row, len(into) // tensor.row_bytes):
        part = into[: len(rows) * tensor.row_bytes]
        into = into[len(part) :]
        if os.preadv(file, [part.data], tensor.offset_bytes + rows.start * tensor.row_bytes) != len(part):
            raise _changed(tensor)


def _expand(file: int, vector: Tensor, transposed: bool) -> NDArray[np.float32]:
    """Return its rows as floats, each padded with zeros."""
    raw = np.empty(vector.size_bytes, np.uint8)
    floats = np.empty(vector.shape[::-1], np.float32)
    _read(file, vector, 0, raw)
    Kernel(repack.expand, weight_type=vector.type)(floats.ctypes.data, raw.ctypes.data, floats.size)
    rows = floats.reshape(-1, vector.rows if vector.picks else vector.columns)  # part of a merged bias is a column
    rows = rows.T if transposed else rows
    return np.pad(np.ascontiguousarray(rows), ((0, 0), (0, -rows.shape[1] % TILE_ROWS)))


def read_expert(matrix: Tensor, expert: int) -> NDArray[np.float32]:
    raw = np.empty(matrix.rows * matrix.row_bytes, np.uint8)
    floats = np.empty((matrix.rows, matrix.columns), np.float32)
    with matrix.path.open("rb") as file:
        _read(file.fileno(), matrix, expert * matrix.rows, raw)
    Kernel(repack.expand, weight_type=matrix.type)(floats.ctypes.data, raw.ctypes.data, floats.size)
    return floats


def _map(file: int, table: Tensor) -> NDArray[np.uint8]:
    skipped = table.offset_bytes % mmap.ALLOCATIONGRANULARITY
    try:
        mapping = mmap.mmap(file, skipped + table.size_bytes, prot=mmap.PROT_READ, offset=table.offset_bytes - skipped)
    except ValueError as error:
        raise _changed(table) from error
    mapping.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(mapping, np.uint8)[skipped:]
