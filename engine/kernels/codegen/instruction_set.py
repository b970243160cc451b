"""What an instruction set gives the kernels, with the portable form of each part, in plain LLVM vectors.

A new set is a subclass in a file of its own, which overrides what it has instructions for. `target.py` lists them.
"""

from dataclasses import dataclass
from typing import ClassVar

from rigtune.engine.kernels.codegen.prefetch import Prefetch
from rigtune.engine.kernels.codegen.staging import I8, I16, I32, I64, Pointer, Value, constant, constant_table

MAX_ACTIVATION_CODE = 127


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


@dataclass(frozen=True)
class InstructionSet:
    prefetch: Prefetch

    name: ClassVar[str] = "portable"
    features: ClassVar[frozenset[str]] = frozenset()  # that it needs, by LLVM's names
    lanes: ClassVar[int] = 8  # 32-bit lanes in a register
    accumulators: ClassVar[int] = 4  # registers that a matrix product may fill with running sums
    tokens: ClassVar[int] = 2  # the most tokens that it multiplies at once
    has_idle_pipes: ClassVar[bool] = False  # which shift and mask beside the products, at no cost

    def dot_product(self, zeros: Value, code_bits: int) -> DotProduct:
        """Start a sum of products with weight codes of this width."""
        return DotProduct(zeros)

    def operands(self, codes: Value, code_bits: int) -> list[Value]:
        """Return weight codes in the form that such a sum takes them."""
        return [codes]

    def operand_count(self, code_bits: int) -> int:
        """How many those are. The sum takes as many of the accumulators."""
        return 1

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
