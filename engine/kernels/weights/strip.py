"""Reads the same field from the blocks of several rows at once, a row to a lane."""

from dataclasses import dataclass, field, replace

from rigtune.engine.base.units import round_up
from rigtune.engine.kernels.codegen.simd import LANES
from rigtune.engine.kernels.codegen.staging import I32, Pointer, Type, Value, vector

LOAD_BYTES = 16  # no block is smaller


@dataclass(frozen=True)
class Strip:
    """Stands in for a `Pointer` into one block. Gathers are slow on most CPUs, so it loads runs and transposes."""

    blocks: list[Pointer]
    present: Value  # lanes that are not read as zeros
    block_bytes: int
    offset: int = 0
    loaded: dict[int, list[Value]] = field(default_factory=dict)  # by their offset; shared with the sums of `+`

    def __add__(self, offset_bytes: int) -> "Strip":
        return replace(self, offset=self.offset + offset_bytes)

    def load(self, element: Type) -> Value:
        if element == I32:
            return self._word(self.offset)
        start = min(self.offset // 4 * 4, self.block_bytes - 4)
        return (self._word(start) >> 8 * (self.offset - start)).convert("trunc", element)

    def _word(self, offset: int) -> Value:
        start = offset - offset % LOAD_BYTES // 4 * 4
        start -= round_up(max(0, start + LOAD_BYTES - self.block_bytes), 4)  # the last block ends the buffer
        if start not in self.loaded:
            words = _transposed([(block + start).load(I32, 4) for block in self.blocks])
            self.loaded[start] = [word.where(self.present, 0) for word in words]
        return self.loaded[start][(offset - start) // 4]


def strip_at(block: Pointer, block_bytes: int, row_bytes: Value, first_row: Value, row_count: Value) -> Strip:
    """Take LANES rows of a matrix in whose row 0 `block` lies."""
    rows = [first_row + lane for lane in range(LANES)]
    blocks = [block + row.where(row < row_count, 0) * row_bytes for row in rows]
    lanes = first_row.wrap(vector(I32, LANES)(list(range(LANES))))
    return Strip(blocks, lanes < (row_count - first_row).convert("trunc", I32), block_bytes)


def _transposed(rows: list[Value]) -> list[Value]:
    """Turn four words of each row into a vector for each word, with shuffles that stay inside 128 bits."""

    def interleaved(left: Value, right: Value, words: tuple[int, int], run: int) -> Value:
        order = [side + word for start in words[::run] for side in (0, LANES) for word in range(start, start + run)]
        return left.pick([base + lane for base in range(0, LANES, 4) for lane in order], right)

    a, b, c, d = (_joined(rows[first::4]) for first in range(4))
    halves = ((0, 1), (2, 3))
    pairs = [(interleaved(a, b, words, 1), interleaved(c, d, words, 1)) for words in halves]
    return [interleaved(*pair, words, 2) for pair in pairs for words in halves]


def _joined(parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    low = _joined(parts[: len(parts) // 2])
    high = _joined(parts[len(parts) // 2 :])
    return low.pick(range(2 * low.lanes), high)
