"""Lets kernels read records and arrays by address, share counters, and call one another."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from rigtune.engine.kernels.codegen.staging import I32, I64, Int, Pointer, Value, staged

Record = Any  # inside a kernel: a struct in shared memory, whose fields are attributes


def record(integers: str, **others: Any) -> np.dtype:
    """Declare a struct: the names of its 64-bit integers and addresses, then its other fields with their types."""
    return np.dtype([*((name, np.int64) for name in integers.split()), *others.items()], align=True)


def viewer(dtype: Any) -> Any:
    """Return the intrinsic that sees an address as a record of `dtype`, or as an array of a scalar `dtype`."""
    element = numba.from_dtype(np.dtype(dtype))
    result = element if isinstance(element, types.Record) else types.CPointer(element)

    def view(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(result))

        return result(types.int64), generate

    return intrinsic(view)


floats_at, halves_at, bytes_at = map(viewer, (np.float32, np.uint16, np.uint8))
ints_at, words_at = viewer(np.int64), viewer(np.int32)


@intrinsic
def call_at(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at an address with a tuple of integers. Going by address lets each kernel be cached alone."""
    count = len(arguments)

    def generate(context: Any, builder: Any, signature: Any, given: list[Any]) -> Any:
        function = builder.inttoptr(given[0], ir.FunctionType(ir.VoidType(), [I64] * count).as_pointer())
        builder.call(function, [builder.extract_value(given[1], index) for index in range(count)])
        return context.get_dummy_value()

    return types.none(types.int64, types.UniTuple(types.int64, count)), generate


@intrinsic
def call_driver(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call a C function with a tuple of integers, and return its status."""
    count = len(arguments)

    def generate(context: Any, builder: Any, signature: Any, given: list[Any]) -> Any:
        function = builder.inttoptr(given[0], ir.FunctionType(I32, [I64] * count).as_pointer())
        return builder.sext(builder.call(function, [builder.extract_value(given[1], at) for at in range(count)]), I64)

    return types.int64(types.int64, types.UniTuple(types.int64, count)), generate


@staged
def atomic_add(counter: Pointer, amount: Int) -> Int:
    """Returns the count before."""
    return amount.wrap(counter.builder.atomic_rmw("add", counter.to(I64), amount.llvm, "seq_cst"))


@staged
def atomic_load(counter: Pointer) -> Int:
    return Value(counter.builder, counter.builder.load_atomic(counter.to(I64), "seq_cst", 8))
