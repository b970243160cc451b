"""Lets kernels read records and arrays by address, share counters, and call one another."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from rigtune.engine.kernels.codegen.records import Address, Record
from rigtune.engine.kernels.codegen.staging import I64, Int, Pointer, Value, staged

R = TypeVar("R", bound=Record)


def _cast_to(pointer_type: Any) -> Any:
    def cast(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(pointer_type))

        return pointer_type(types.int64), generate

    return intrinsic(cast)


def viewer(kind: type[R]) -> Callable[[Address], R]:
    """Return the function by which a kernel sees an address as a record of this kind."""
    return _cast_to(numba.from_dtype(kind.dtype))


# Each sees an address as an array that can be indexed.
floats_at = _cast_to(types.CPointer(types.float32))
halves_at = _cast_to(types.CPointer(types.uint16))
bytes_at = _cast_to(types.CPointer(types.uint8))
words_at = _cast_to(types.CPointer(types.int32))
ints_at = _cast_to(types.CPointer(types.int64))


@intrinsic
def call_at(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at an address with a tuple of integers. Going by address lets each kernel be cached alone."""
    count = len(arguments)

    def generate(context: Any, builder: Any, signature: Any, given: list[Any]) -> Any:
        function = builder.inttoptr(given[0], ir.FunctionType(ir.VoidType(), [I64] * count).as_pointer())
        builder.call(function, [builder.extract_value(given[1], index) for index in range(count)])
        return context.get_dummy_value()

    return types.none(types.int64, types.UniTuple(types.int64, count)), generate


@staged
def atomic_add(counter: Pointer, amount: Int) -> Int:
    """Returns the count before. A thread that reads the new count by `atomic_load` also sees all earlier writes."""
    return amount.wrap(counter.builder.atomic_rmw("add", counter.to(I64), amount.llvm, "seq_cst"))


@staged
def atomic_load(counter: Pointer) -> Int:
    return Value(counter.builder, counter.builder.load_atomic(counter.to(I64), "seq_cst", 8))
