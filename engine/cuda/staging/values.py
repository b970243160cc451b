"""Numbers and addresses of a kernel that is being written. Python's operators on them write LLVM instructions.

A kernel is written for one warp of 32 lanes. Its loops and conditions are the same for all of them, and lanes differ
only by masks. The same source can therefore also be written as 32-lane vectors, which is how the tests run it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING, Any

from llvmlite import ir

if TYPE_CHECKING:
    from rigtune.engine.cuda.staging.warp import Warp

LANES = 32
BOOL = ir.IntType(1)
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F16 = ir.HalfType()
F32 = ir.FloatType()
SIZE_BYTES = {I8: 1, I16: 2, F16: 2, I32: 4, F32: 4, I64: 8}
Type = Any  # an LLVM type
Operator = Callable[["Value", "Value | float"], "Value"]


def _operator(for_integers: str, for_floats: str = "") -> Operator:
    def apply(self: "Value", other: "Value | float") -> "Value":
        write = getattr(self.warp.builder, for_floats if self.element == F32 else for_integers)
        return self.warp.each(write, self, self.like(other))

    return apply


def _comparison(symbol: str) -> Operator:
    def apply(self: "Value", other: "Value | float") -> "Value":
        builder = self.warp.builder
        compare = builder.fcmp_ordered if self.element == F32 else builder.icmp_signed
        return self.warp.each(lambda left, right: compare(symbol, left, right), self, self.like(other))

    return apply


_add = _operator("add", "fadd")
_multiply = _operator("mul", "fmul")


@dataclass(frozen=True, eq=False)
class Value:
    """A number in each lane. `>>` shifts in zeros, and `//` and `%` are unsigned."""

    warp: "Warp"
    llvm: Any
    stride: int | None = 0  # what it grows by from lane to lane, where that is known. 0 is the same in all

    __sub__ = _operator("sub", "fsub")
    __truediv__ = _operator("", "fdiv")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")
    shift_signed = _operator("ashr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs_from = _comparison("!=")

    def __add__(self, other: "Value | float") -> "Value":
        addend = self.like(other)
        total = _add(self, addend)
        if self.stride is None or addend.stride is None:
            return total
        return replace(total, stride=self.stride + addend.stride)

    def __mul__(self, other: "Value | float") -> "Value":
        product = _multiply(self, other)
        if self.stride and isinstance(other, int) and other:
            return replace(product, stride=self.stride * other)
        return product

    def __invert__(self) -> "Value":
        return self.warp.each(self.warp.builder.not_, self)

    def __bool__(self) -> bool:
        raise TypeError("A staged value is unknown while compiling. Use `when`, or a mask.")

    @property
    def element(self) -> Type:
        return getattr(self.llvm.type, "element", self.llvm.type)

    @property
    def is_uniform(self) -> bool:
        return self.stride == 0

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.warp.constant(self.element, other)

    def convert(self, instruction: str, element: Type) -> "Value":
        """Convert by an LLVM cast, such as zext, sitofp or bitcast."""
        kind = element if self.is_uniform else self.warp.varying(element)
        return self.warp.each(lambda value: getattr(self.warp.builder, instruction)(value, kind), self)

    @property
    def wide(self) -> "Value":
        """In 64 bits, for offsets that may pass 2 GiB."""
        return replace(self.convert("sext", I64), stride=self.stride)

    @property
    def as_float(self) -> "Value":
        """A half, or a signed integer, as a float."""
        return self.convert("fpext" if self.element == F16 else "sitofp", F32)

    def where(self, condition: "Value", otherwise: "Value | float") -> "Value":
        return self.warp.each(self.warp.builder.select, condition, self, self.like(otherwise))

    def at_most(self, limit: "Value | float") -> "Value":
        return self.where(self < limit, limit)

    def at_least(self, limit: "Value | float") -> "Value":
        return self.where(self > limit, limit)


class Memory(Enum):
    GLOBAL = "global"
    CONSTANT = "constant"  # global memory that the kernel does not write, which even a Pascal card then caches
    HOST = "host"  # pinned memory that the CPU writes, which is never cached
    SHARED = "shared"  # the block's own


@dataclass(frozen=True)
class Pointer:
    """An address, to which `+` adds bytes. An access is aligned to its whole size, which is at most 16 bytes."""

    address: Value
    memory: Memory = Memory.GLOBAL

    def __add__(self, offset_bytes: Value | int) -> "Pointer":
        return replace(self, address=self.address + self.address.like(offset_bytes).wide)

    @property
    def is_given(self) -> Value:
        return self.address.differs_from(0)

    def in_memory(self, memory: Memory) -> "Pointer":
        return replace(self, memory=memory)

    def load(self, element: Type, mask: Value | None = None) -> Value:
        """A lane outside the mask touches no memory, and reads 0."""
        return self.address.warp.load(self, element, 1, mask)[0]

    def load_run(self, element: Type, count: int) -> list[Value]:
        """Read neighbouring numbers, in as few instructions as can be."""
        size_bytes = SIZE_BYTES[element]
        at_once = min(count, 16 // size_bytes)
        starts = [self + first * size_bytes for first in range(0, count, at_once)]
        return [value for start in starts for value in self.address.warp.load(start, element, at_once, None)]

    def store(self, *values: Value, mask: Value | None = None) -> None:
        """Several values are neighbours."""
        self.address.warp.store(self, values, mask)


class Variable:
    """A value that a `loop` or a `when` changes. Only a uniform one can steer another loop."""

    def __init__(self, initial: Value, uniform: bool = False) -> None:
        self._warp = initial.warp
        self._uniform = uniform
        self._cell = self._warp.cell(initial.element if uniform else self._warp.varying(initial.element))
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._warp, self._warp.builder.load(self._cell), 0 if self._uniform else None)

    @value.setter
    def value(self, value: Value) -> None:
        assert value.is_uniform or not self._uniform
        self._warp.builder.store(value.llvm if self._uniform else self._warp.spread(value), self._cell)


def total_of(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])
