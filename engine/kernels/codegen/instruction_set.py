"""What an instruction set gives the kernels, with the portable form of each part, in plain LLVM vectors.

A new set is a subclass in a file of its own, which overrides what it has instructions for. `target.py` lists them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Protocol

from rigtune.engine.kernels.codegen.prefetch import Prefetch
from rigtune.engine.kernels.codegen.staging import I8, I16, I32, I64, Pointer, Value, constant, constant_table

MAX_ACTIVATION_CODE = 127
QUAD_BYTES = 4


class DotProduct:
    """Per lane, a running sum of unsigned weight codes times signed activation codes, four bytes at a time."""

    def __init__(self, zeros: Value) -> None:
        self._total = zeros

    def add(self, operands: list[Value], activations: Value) -> None:
        """Each 32-bit lane of all of them holds four codes."""
        codes = operands[0].bits_as(I16)
        activations = activations.bits_as(I16)
        of_even_bytes = (codes & 255) * (activations << 8).shift_signed(8)
        of_odd_bytes = (codes >> 8) * activations.shift_signed(8)
        for products in (of_even_bytes, of_odd_bytes):
            pairs = products.bits_as(I32)
            self._total += (pairs << 16).shift_signed(16) + pairs.shift_signed(16)

    def total(self) -> Value:
        return self._total


class DotProducts(Protocol):
    """The running sums of some tokens with some strips of rows."""

    def add(self, operands: list[list[Value]], quad: int) -> None:
        """Take each strip's operands for one quad of a sub-block."""

    def total(self, token: int, strip: int) -> Value:
        """A lane for each of the strip's rows."""


@dataclass(frozen=True)
class InstructionSet:
    prefetch: Prefetch

    name: ClassVar[str] = "portable"
    features: ClassVar[frozenset[str]] = frozenset()  # that it needs, by LLVM's names
    lanes: ClassVar[int] = 8  # 32-bit lanes in a register
    accumulators: ClassVar[int] = 4  # registers that a matrix product may fill with running sums
    tokens: ClassVar[int] = 2  # the most tokens that it multiplies at once
    has_idle_pipes: ClassVar[bool] = False  # which shift and mask beside the products, at no cost
    word_sum_registers: ClassVar[int] = 2  # that a strip's running sums of 16-bit products take

    def dot_product(self, zeros: Value, code_bits: int) -> DotProduct:
        """Start a sum of products with weight codes of this width."""
        return DotProduct(zeros)

    def operands(self, codes: Value, code_bits: int) -> list[Value]:
        """Return weight codes in the form that such a sum takes them."""
        return [codes]

    def operand_count(self, code_bits: int) -> int:
        """How many those are. The sum takes as many of the accumulators."""
        return 1

    def code_offset(self, code_bits: int) -> int:
        """What `operands` takes from each code."""
        return 0

    def quad_in_every_lane(self, codes: Pointer, quad: int) -> Value:
        """Read one quad of a sub-block's activations."""
        return (codes + QUAD_BYTES * quad).load(I32).spread(self.lanes)

    def products(self, zeros: Value, code_bits: int, activations: list[Pointer], strips: int) -> DotProducts:
        """Start the sums of each token's sub-block of activations with each strip."""
        return _SeparateProducts(self, zeros, code_bits, activations, strips)

    def panel_operands(self, quads: Iterator[list[Value]]) -> Iterator[list[Value]]:
        """Turn the operands of a strip's quads into what a panel holds in their places."""
        return quads

    def panel_products(self, zeros: Value, code_bits: int, activations: list[Pointer], strips: int) -> DotProducts:
        """Like `products`, for operands in that form."""
        return self.products(zeros, code_bits, activations, strips)

    def add_word_products(self, sums: Value, left: Value, right: Value) -> Value:
        """Each 32-bit lane of both sides holds two signed codes. Sums of one register add a lane's two products."""
        return sums + left.bits_as(I16).convert("sext", I32) * right.bits_as(I16).convert("sext", I32)

    def gather(self, table: tuple[int, ...], indices: Value) -> Value:
        """Return the 32-bit word at each index of a constant table. `indices` may be one number."""
        if indices.lanes:
            return self._gather_lanes(table, indices)
        return (constant_table(indices, table) + indices.convert("zext", I64) * 4).load(I32)

    def book_entries(self, book: tuple[int, ...], runs: list[Pointer], index_bits: int) -> list[Value]:
        """Return the book's words at each of two runs of packed indices, a lane to an index.

        Plain loads take less than half the time of x86's gather instruction, if the indices too come from memory.
        """
        entries = []
        for run in runs:
            words = constant(run, I32, 0, self.lanes)
            for lane in range(self.lanes):
                byte, shift = divmod(lane * index_bits, 8)
                bits = (run + byte).load(I8 if index_bits == 8 else I16).convert("zext", I32)
                word = self.gather(book, (bits >> shift) & (2**index_bits - 1))
                words = words.wrap(run.builder.insert_element(words.llvm, word.llvm, I32(lane)))
            entries.append(words)
        return entries

    def look_up(self, levels: tuple[int, ...], codes: Value) -> Value:
        """Replace each byte of the words by one of 16 levels. `codes` may be one word."""
        pairs = tuple(low | high << 16 for high in levels for low in levels)
        joined = codes | (codes >> 12)  # the nibbles of bytes 0 and 2 in one byte, and of 1 and 3 in the next
        return self.gather(pairs, joined & 255) | (self.gather(pairs, (joined >> 8) & 255) << 8)

    def _gather_lanes(self, table: tuple[int, ...], indices: Value) -> Value:
        builder = indices.builder
        words = indices.llvm
        for lane in range(indices.lanes):
            index = indices.wrap(builder.extract_element(indices.llvm, I32(lane)))
            words = builder.insert_element(words, self.gather(table, index).llvm, I32(lane))
        return indices.wrap(words)


class _SeparateProducts(DotProducts):
    def __init__(
        self, instructions: InstructionSet, zeros: Value, code_bits: int, activations: list[Pointer], strips: int
    ) -> None:
        self._instructions = instructions
        self._activations = activations
        self._sums = [[instructions.dot_product(zeros, code_bits) for _ in range(strips)] for _ in activations]

    def add(self, operands: list[list[Value]], quad: int) -> None:
        for codes, token_sums in zip(self._activations, self._sums, strict=True):
            in_every_lane = self._instructions.quad_in_every_lane(codes, quad)
            for of_strip, dot in zip(operands, token_sums, strict=True):
                dot.add(of_strip, in_every_lane)

    def total(self, token: int, strip: int) -> Value:
        return self._sums[token][strip].total()
