"""NEON with the int8 matrix extension: Grace, GB10, AmpereOne, Graviton 3 and their successors.

`usdot` takes unsigned weights. `usmmla` makes twice as many products: 8 columns of two rows, times those of two tokens.
A tile's lanes hold only 4 columns of a row, so it serves prompts, whose panels can be laid out for it.
"""

from collections.abc import Iterator

from rigtune.engine.kernels.codegen.instruction_set import QUAD_BYTES, DotProduct, DotProducts
from rigtune.engine.kernels.codegen.neon import Neon, NeonDotProduct
from rigtune.engine.kernels.codegen.staging import I32, Pointer, Value


class NeonI8mm(Neon):
    name = "neon-i8mm"
    features = Neon.features | {"+i8mm"}

    def dot_product(self, zeros: Value, code_bits: int) -> DotProduct:
        return NeonDotProduct(zeros, "usdot")

    def code_offset(self, code_bits: int) -> int:
        return 0

    def panel_operands(self, quads: Iterator[list[Value]]) -> Iterator[list[Value]]:
        """Two quads of four rows become both quads of the first two rows, and then both of the last two."""
        for [even], [odd] in zip(quads, quads, strict=True):
            yield [even.pick([0, 4, 1, 5], odd)]
            yield [even.pick([2, 6, 3, 7], odd)]

    def panel_products(self, zeros: Value, code_bits: int, activations: list[Pointer], strips: int) -> DotProducts:
        return _MatrixProducts(zeros, activations, strips)


class _MatrixProducts(DotProducts):
    """A sum's lanes are one row with each of two tokens, and then the next row with each. A strip takes two sums."""

    def __init__(self, zeros: Value, activations: list[Pointer], strips: int) -> None:
        self._token_pairs = list(zip(activations[::2], activations[1::2], strict=True))
        self._sums = [  # [pair of tokens][strip][pair of rows]
            [[NeonDotProduct(zeros, "usmmla") for _ in range(2)] for _ in range(strips)] for _ in self._token_pairs
        ]

    def add(self, operands: list[list[Value]], quad: int) -> None:
        first_lane = quad % 4 // 2 * 2
        lanes = [first_lane, first_lane + 1, first_lane + 4, first_lane + 5]
        for tokens, token_sums in zip(self._token_pairs, self._sums, strict=True):
            first, second = ((codes + QUAD_BYTES * (quad - quad % 4)).load(I32, 4) for codes in tokens)
            both = first.pick(lanes, second)
            for of_strip, strip_sums in zip(operands, token_sums, strict=True):
                strip_sums[quad % 2].add(of_strip, both)

    def total(self, token: int, strip: int) -> Value:
        first_rows, last_rows = self._sums[token // 2][strip]
        return first_rows.total().pick(range(token % 2, 8, 2), last_rows.total())
