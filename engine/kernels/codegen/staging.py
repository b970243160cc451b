"""Writes LLVM instructions with Python operators, and makes the result callable from numba.

A `@staged` function runs once, during compilation. Its Python loops and conditions unroll into straight code, so one
source serves every layout, register width and token count. `loop` and `Variable` are what remains at run time.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F16 = ir.HalfType()
F32 = ir.FloatType()
Type = Any  # an LLVM type
Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """For the functions that kernels call. Python never calls them, and they allocate and raise nothing."""
    return njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)(function)


def vector(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes)


def _operator(for_integers: str, for_floats: str = "") -> Callable[["Value", "Value | float"], "Value"]:
    def apply(self: "Value", other: "Value | float") -> "Value":
        emit = getattr(self.builder, for_floats if self.element == F32 else for_integers)
        return self.wrap(emit(self.llvm, self.like(other).llvm))

    return apply


class Value:
    """A number or a vector of them. A scalar operand is spread over a vector's lanes; `>>` shifts in zeros."""

    def __init__(self, builder: Any, llvm: Any) -> None:
        self.builder = builder
        self.llvm = llvm
        self.type = llvm.type
        self.lanes: int = self.type.count if isinstance(self.type, ir.VectorType) else 0
        self.element = self.type.element if self.lanes else self.type

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator("", "fdiv")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")
    shift_signed = _operator("ashr")

    def __lt__(self, other: "Value | float") -> "Value":
        compare = self.builder.fcmp_ordered if self.element == F32 else self.builder.icmp_signed
        return self.wrap(compare("<", self.llvm, self.like(other).llvm))

    def wrap(self, llvm: Any) -> "Value":
        return Value(self.builder, llvm)

    def like(self, other: "Value | float") -> "Value":
        """Return `other` in this value's shape."""
        if isinstance(other, Value):
            return other.spread(self.lanes) if self.lanes and not other.lanes else other
        return self.wrap(self.type([other] * self.lanes if self.lanes else other))

    def spread(self, lanes: int) -> "Value":
        first = self.builder.insert_element(vector(self.type, lanes)(None), self.llvm, I32(0))
        return self.wrap(first).pick([0] * lanes)

    def pick(self, lanes: range | list[int], following: "Value | None" = None) -> "Value":
        """Make a vector of these lanes, which count on into `following`."""
        order = vector(I32, len(lanes))(list(lanes))
        return self.wrap(self.builder.shuffle_vector(self.llvm, (following or self).llvm, order))

    def convert(self, instruction: str, element: Type) -> "Value":
        """Convert each lane by an LLVM cast, such as zext or sitofp."""
        kind = vector(element, self.lanes) if self.lanes else element
        return self.wrap(getattr(self.builder, instruction)(self.llvm, kind))

    def bits_as(self, element: Type) -> "Value":
        """Reinterpret the bits, changing the number of lanes if the width of an element changes."""
        kind = vector(element, self.lanes * _bits(self.element) // _bits(element)) if self.lanes else element
        return self.wrap(self.builder.bitcast(self.llvm, kind))

    def where(self, condition: "Value", otherwise: "Value | float") -> "Value":
        return self.wrap(self.builder.select(condition.llvm, self.llvm, self.like(otherwise).llvm))

    def fold(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Reduce the lanes to a scalar, in a fixed order."""
        return self.wrap(self.builder.extract_element(self.fold_runs(combine, self.lanes).llvm, I32(0)))

    def fold_runs(self, combine: Callable[["Value", "Value"], "Value"], run: int) -> "Value":
        """Reduce each run of so many lanes to one."""
        value = self
        while (half := run // 2) > 0:
            firsts = [lane for lane in range(value.lanes) if lane % run < half]
            value = combine(value.pick(firsts), value.pick([lane + half for lane in firsts]))
            run = half
        return value


def _bits(element: Type) -> int:
    return {F32: 32, F16: 16}.get(element) or element.width


class Pointer:
    """An address, to which `+` adds bytes."""

    def __init__(self, builder: Any, llvm: Any) -> None:
        self.builder = builder
        self.llvm = llvm

    @classmethod
    def at(cls, address: Value) -> "Pointer":
        return cls(address.builder, address.builder.inttoptr(address.llvm, I8.as_pointer()))

    def __add__(self, offset_bytes: Value | int) -> "Pointer":
        offset = offset_bytes.llvm if isinstance(offset_bytes, Value) else I64(offset_bytes)
        return Pointer(self.builder, self.builder.gep(self.llvm, [offset]))

    def to(self, kind: Type) -> Any:
        return self.builder.bitcast(self.llvm, kind.as_pointer())

    def load(self, element: Type, lanes: int = 0) -> Value:
        return Value(self.builder, self.builder.load(self.to(vector(element, lanes) if lanes else element), align=1))

    def store(self, value: Value) -> None:
        self.builder.store(value.llvm, self.to(value.type), align=1)


class Variable:
    """A value that changes from one turn of a `loop` to the next."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._storage = cgutils.alloca_once(self._builder, initial.type)
        self.value = initial

    @property
    def address(self) -> Value:
        return Value(self._builder, self._builder.ptrtoint(self._storage, I64))

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._storage))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.llvm, self._storage)


def stack_memory(near: Value, size_bytes: int) -> Pointer:
    """It starts on a cache line, and lasts as long as the kernel's call."""
    memory = cgutils.alloca_once(near.builder, I8, size_bytes)
    memory.align = 64
    return Pointer(near.builder, memory)


def constant(near: Value | Pointer, element: Type, number: float, lanes: int = 0) -> Value:
    """`near` is any value of the function that is being written."""
    scalar = Value(near.builder, element(number))
    return scalar.spread(lanes) if lanes else scalar


def constant_table(near: Value, words: tuple[int, ...]) -> Pointer:
    """Return the start of a table of 32-bit words, which the compiled code holds once."""
    module = near.builder.module
    name = f"table.{hash(words):x}"
    contents = ir.ArrayType(I32, len(words))(list(words))
    table = module.globals.get(name) or cgutils.global_constant(module, name, contents)
    return Pointer(near.builder, near.builder.bitcast(table, I8.as_pointer()))


def each_byte(byte: int) -> int:
    """Repeat a byte through a 32-bit word."""
    return byte * 0x01010101


@contextmanager
def loop(stop: Value, step: int = 1) -> Iterator[Value]:
    """Repeat the body at run time for each index of range(0, stop, step)."""
    with cgutils.for_range_slice(stop.builder, I64(0), stop.llvm, I64(step)) as (index, _):
        yield stop.wrap(index)


def call(name: str, result: Type, first: Value | Pointer, *rest: Value | Pointer) -> Value:
    """Call an LLVM intrinsic or a function of the C library."""
    arguments = [argument.llvm for argument in (first, *rest)]
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(first.builder.module, kind, name)
    return Value(first.builder, first.builder.call(function, arguments))


# The types of a staged function's scalars.
Int = Annotated[Value, "int64"]
Float = Annotated[Value, "float32"]
_NUMBA_TYPES: dict[object, Any] = {Pointer: types.int64, Int: types.int64, Float: types.float32}


def staged(emit: Callable[..., Value | None]) -> Any:
    """Make `emit` a numba intrinsic. Kernels pass an address for a Pointer, and a constant for an int."""
    signature = inspect.signature(emit)
    kinds = [parameter.annotation for parameter in signature.parameters.values()]
    result = _NUMBA_TYPES.get(signature.return_annotation, types.none)

    def generate(context: Any, builder: Any, typed: Any, arguments: list[Any]) -> Any:
        def stage(kind: Any, numba_type: Any, llvm: Any) -> object:
            if kind is int:
                return numba_type.literal_value
            return Pointer.at(Value(builder, llvm)) if kind is Pointer else Value(builder, llvm)

        value = emit(*map(stage, kinds, typed.args, arguments))
        return context.get_dummy_value() if value is None else value.llvm

    def define(typing_context: Any, *given: Any) -> Any:
        pairs = list(zip(kinds, given, strict=True))
        if any(kind is int and not isinstance(numba_type, types.IntegerLiteral) for kind, numba_type in pairs):
            return None
        return result(*(_NUMBA_TYPES.get(kind, numba_type) for kind, numba_type in pairs)), generate

    names = ("typing_context", *signature.parameters)
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    vars(define)["__signature__"] = inspect.Signature(parameters)
    define.__name__ = define.__qualname__ = emit.__name__
    return intrinsic(prefer_literal=True)(define)
