"""Loads a GPU's tensors from the file, a piece at a time, so that the host never holds them."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from rigtune.engine.base.events import Progress, Report
from rigtune.engine.cuda.device import Device
from rigtune.engine.model.layouts import tile_count
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Rope
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.gpu.account import weight_shelf
from rigtune.engine.runtime.memory.rope_tables import rope_tables
from rigtune.engine.runtime.memory.weights import Piece, opened, pieces_of, read_vectors

_MOST_LOADERS = 8  # enough to fill the link


class GpuWeights:
    def __init__(self, device: Device, parts: list[Plan], context: int, holds_experts: bool, report: Report) -> None:
        self._device = device
        self._shelf = weight_shelf(parts, context, holds_experts)
        self._start = device.allocate(self._shelf.size_bytes)
        with opened(tensor for tensor in self._shelf if isinstance(tensor, Tensor)) as files:
            for part in parts:
                vectors = read_vectors(part, files)
                for vector, floats in vectors.items():
                    device.write(self.address(vector), floats)
                for rope, table in rope_tables(part, context, vectors).items():
                    device.write(self.address(rope), table)
            matrices = {matrix: None for part in parts for _, matrix in part.products() if matrix in self._shelf}
            self._load_matrices(list(matrices), files, report)

    def address(self, held: Tensor | Rope | None) -> int:
        return self._start + self._shelf[held] if held else 0

    def _load_matrices(self, matrices: list[Tensor], files: dict[Path, int], report: Report) -> None:
        pieces = list(self._pieces(matrices))
        progress = partial(Progress, f"Loading weights onto GPU {self._device.card.index}", total=len(pieces))
        loaders = ThreadPoolExecutor(min(_MOST_LOADERS, len(os.sched_getaffinity(0))))
        try:
            for done, _ in enumerate(loaders.map(partial(self._load, files), pieces)):
                if done % max(1, len(pieces) // 100) == 0:
                    report(progress(done))
        finally:
            loaders.shutdown(cancel_futures=True)
        report(progress(len(pieces)))

    def _pieces(self, matrices: list[Tensor]) -> Iterator[Piece]:
        for matrix in matrices:
            yield from pieces_of(matrix, range(tile_count(matrix)), self.address(matrix))

    def _load(self, files: dict[Path, int], piece: Piece) -> None:
        tiles = np.zeros(piece.size_bytes, np.uint8)
        piece.repack(files, np.empty(piece.file_bytes, np.uint8), tiles.ctypes.data)
        self._device.write(piece.address, tiles)
