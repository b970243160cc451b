"""Loads a model's tensors: matrices are repacked into their homes, and tables stay mapped."""

import mmap
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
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
from rigtune.engine.model.layouts import TILE_ROWS, tile_bytes, tile_count
from rigtune.engine.model.tensor_types import TYPES_BY_NAME
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Convolve
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.memory.regions import Allocator, Region
from rigtune.engine.runtime.memory.slicing import HomeLayout, divide
from rigtune.engine.runtime.pinning import run_pinned

_READ_BYTES = 2**20  # small enough to be in the cache still when it is repacked
# A loader takes several huge pages at once. Those that touch a new one together each clear a page, and one is kept.
_CLAIM_BYTES = 16 * 2**20
_MAX_LOADERS = 32  # more only queue for the disk and the GIL
Files = dict[Path, int]  # open descriptors
Vectors = dict[Tensor, NDArray[np.float32]]


@dataclass(frozen=True)
class Piece:
    """Some tiles of a matrix, which are read and repacked at once."""

    matrix: Tensor
    first_row: int  # counted through all experts
    rows: int
    address: int
    size_bytes: int  # once repacked

    @property
    def file_bytes(self) -> int:
        return self.rows * self.matrix.row_bytes

    def repack(self, files: Files, scratch: NDArray[np.uint8], target: int) -> None:
        _read(files[self.matrix.path], self.matrix, self.first_row, scratch[: self.file_bytes])
        Kernel(repack.repack, self.matrix.type)(target, scratch.ctypes.data, self.rows, self.matrix.columns)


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
        with opened((*plan.tables, *plan.vectors, *self.home_layouts[0].slices)) as files:
            self.tables = {table: _map(files[table.path], table) for table in plan.tables}
            self.vectors = read_vectors(plan, files)
            self._load_matrices(files, arrangement, report)

    def serve(self, plan: Plan) -> bool:
        """Whether they are exactly those that a plan needs."""
        matrices = {matrix for _, matrix in plan.products()}
        return matrices == self.home_layouts[0].slices.keys() and set(plan.vectors) == self.vectors.keys()

    def slices_of(self, matrix: Tensor, preferred_home: int) -> list[tuple[int, range]]:
        """Return the address and tiles of slices that together make the matrix. Only a row split has several."""
        slices = [
            (region.address + held.slices[matrix].offset_bytes, held.slices[matrix].tiles)
            for held, region in zip(self.home_layouts, self.regions, strict=True)
        ]
        if len(slices[preferred_home][1]) == tile_count(matrix):
            return [slices[preferred_home]]
        return [(address, tiles) for address, tiles in slices if tiles]

    def _load_matrices(self, files: Files, arrangement: Arrangement, report: Report) -> None:
        lock = threading.Lock()
        cancelled = threading.Event()
        total_bytes = sum(held.size_bytes for held in self.home_layouts)
        taken_bytes = 0

        def load(pieces: Iterator[Piece]) -> None:
            nonlocal taken_bytes
            rows = np.empty(0, np.uint8)
            while not cancelled.is_set():
                with lock:
                    claimed = _claim(pieces)
                    taken_bytes += sum(piece.size_bytes for piece in claimed)
                if not claimed:
                    return
                for piece in claimed:
                    if len(rows) < piece.file_bytes:
                        rows = np.empty(piece.file_bytes, np.uint8)
                    piece.repack(files, rows, piece.address)

        work = []
        for home, held, region in zip(arrangement.homes, self.home_layouts, self.regions, strict=True):
            loader = partial(load, _pieces(held, region))
            work += [(cpu, loader) for cpu in _loader_cpus(home, arrangement)]
        report(Progress("Loading weights", 0, total_bytes))
        run_pinned(work, lambda: report(Progress("Loading weights", taken_bytes, total_bytes)), cancelled.set)


def _claim(pieces: Iterator[Piece]) -> list[Piece]:
    claimed = []
    for piece in pieces:
        claimed.append(piece)
        if piece.address + piece.size_bytes - claimed[0].address >= _CLAIM_BYTES:
            break
    return claimed


def _loader_cpus(home: Home, arrangement: Arrangement) -> list[int]:
    served = arrangement.node_cpus
    groups = [served[node] for node in home.nodes if node in served] or list(served.values())
    each = max(1, _MAX_LOADERS // (len(arrangement.homes) * len(groups)))
    return [cpu for cpus in groups for cpu in cpus[:each]]


def _pieces(held: HomeLayout, region: Region) -> Iterator[Piece]:
    for matrix, part in held.slices.items():
        yield from pieces_of(matrix, part.tiles, region.address + part.offset_bytes)


def pieces_of(matrix: Tensor, tiles: range, address: int) -> Iterator[Piece]:
    """Of these tiles of every expert, which are to lie one after another from that address."""
    one_tile_bytes = tile_bytes(matrix)
    tiles_per_piece = max(1, _READ_BYTES // one_tile_bytes)
    experts = matrix.experts
    expert_rows = matrix.rows
    if len(tiles) * TILE_ROWS == expert_rows:  # experts then lie end to end, and small ones can share a piece
        tiles = range(experts * len(tiles))
        expert_rows *= experts
        experts = 1
    for expert in range(experts):
        for first in tiles[::tiles_per_piece]:
            end = min(tiles.stop, first + tiles_per_piece)
            rows = min(expert_rows, end * TILE_ROWS) - first * TILE_ROWS
            size_bytes = (end - first) * one_tile_bytes
            yield Piece(matrix, expert * expert_rows + first * TILE_ROWS, rows, address, size_bytes)
            address += size_bytes


@contextmanager
def opened(tensors: Iterable[Tensor]) -> Iterator[Files]:
    try:
        with ExitStack() as stack:
            paths = {tensor.path for tensor in tensors}
            yield {path: stack.enter_context(path.open("rb")).fileno() for path in paths}
    except OSError as error:
        raise InputError(f"Cannot read the model: {error.strerror}. Check the file and its disk.") from error


def read_vectors(plan: Plan, files: Files) -> Vectors:
    filters = {operation.filter for operation in plan.operations if isinstance(operation, Convolve)}
    return {vector: _expand(files[vector.path], vector, transposed=vector in filters) for vector in plan.vectors}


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
    runs = vector.rows * vector.experts if TYPES_BY_NAME[vector.type].row_scale_bytes else 1  # else it is one long row
    for run, raw_run in zip(floats.reshape(runs, -1), raw.reshape(runs, -1), strict=True):
        Kernel(repack.expand, weight_type=vector.type)(run.ctypes.data, raw_run.ctypes.data, len(run))
    rows = floats.reshape(-1, vector.rows if vector.picks else vector.columns)  # part of a merged bias is a column
    rows = rows.T if transposed else rows
    return np.pad(np.ascontiguousarray(rows), ((0, 0), (0, -rows.shape[1] % TILE_ROWS)))


def _map(file: int, table: Tensor) -> NDArray[np.uint8]:
    skipped = table.offset_bytes % mmap.ALLOCATIONGRANULARITY
    try:
        mapping = mmap.mmap(file, skipped + table.size_bytes, prot=mmap.PROT_READ, offset=table.offset_bytes - skipped)
    except ValueError as error:
        raise _changed(table) from error
    mapping.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(mapping, np.uint8)[skipped:]
