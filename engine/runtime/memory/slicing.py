"""Decides which tiles of each matrix a home holds, and where in the home they lie."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.model.layouts import tile_bytes, tile_count
from rigtune.engine.plan.forward_pass import Plan, experts_read
from rigtune.engine.plan.operations import GatedProject
from rigtune.engine.plan.tensor import Tensor


@dataclass(frozen=True)
class Slice:
    offset_bytes: int
    tiles: range  # of every expert


@dataclass
class HomeLayout:
    """The slices of all matrices in one home, one after another."""

    slices: dict[Tensor, Slice]
    size_bytes: int = 0
    bytes_per_token: int = 0

    def add(self, matrix: Tensor, tiles: range, used: int) -> None:
        self.slices[matrix] = Slice(self.size_bytes, tiles)
        self.size_bytes += matrix.experts * len(tiles) * tile_bytes(matrix)
        self.bytes_per_token += used * len(tiles) * tile_bytes(matrix)


def divide(plan: Plan, arrangement: Arrangement) -> list[HomeLayout]:
    homes = [HomeLayout({}) for _ in arrangement.homes]
    shares = [home.share for home in arrangement.homes]
    for operation, matrix in plan.products():
        if not arrangement.rows_are_split:
            cuts = [range(tile_count(matrix))] * len(homes)
        elif isinstance(operation, GatedProject) and matrix is operation.up.weight:  # a row needs both
            cuts = [home.slices[operation.gate.weight].tiles for home in homes]
        else:
            cuts = _cut(tile_count(matrix), shares, [home.bytes_per_token for home in homes])
        for home, tiles in zip(homes, cuts, strict=True):
            home.add(matrix, tiles, experts_read(operation, matrix))
    return homes


def _cut(tiles: int, shares: list[float], bytes_so_far: list[int]) -> list[range]:
    """Give each home its share, and the odd tiles to those that have read least for their share so far."""
    counts = [int(tiles * share) for share in shares]
    neediest = sorted(range(len(shares)), key=lambda home: bytes_so_far[home] / shares[home])
    for home in neediest[: tiles - sum(counts)]:
        counts[home] += 1
    return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
