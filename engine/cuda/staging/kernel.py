"""A kernel and its parameters, which are declared once, by the annotations of its function."""

import ctypes
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, NamedTuple

from rigtune.engine.cuda.staging.values import F32, I32, I64, Memory, Pointer, Type, Value
from rigtune.engine.cuda.staging.warp import Warp

# Each is a Python number in a launch, and a Value or a Pointer in the kernel. An address of 0 stands for none.
Int = Annotated[Any, "int32"]
Long = Annotated[Any, "int64"]
Float = Annotated[Any, "float32"]
Address = Annotated[Any, "address"]
ConstantAddress = Annotated[Any, "address of what the kernel does not write"]


class _Scalar(NamedTuple):
    llvm_type: Type
    c_type: Any
    memory: Memory | None = None


_SCALARS: dict[object, _Scalar] = {
    Int: _Scalar(I32, ctypes.c_int32),
    Long: _Scalar(I64, ctypes.c_int64),
    Float: _Scalar(F32, ctypes.c_float),
    Address: _Scalar(I64, ctypes.c_int64, Memory.GLOBAL),
    ConstantAddress: _Scalar(I64, ctypes.c_int64, Memory.CONSTANT),
}


@dataclass(frozen=True)
class Kernel:
    """`function` takes a Warp, then scalars or dataclasses of them. Its keyword-only parameters are its constants."""

    function: Callable[..., None]
    warps: int  # in a block
    constants: tuple[str | int, ...] = ()

    @property
    def name(self) -> str:
        return "_".join([self.function.__name__, *map(str, self.constants)])

    @property
    def llvm_types(self) -> list[Type]:
        return [scalar.llvm_type for scalar in _scalars_of(self.function)]

    @property
    def c_types(self) -> list[Any]:
        return [scalar.c_type for scalar in _scalars_of(self.function)]

    def write(self, warp: Warp, llvm_arguments: Sequence[Any]) -> None:
        remaining = iter(llvm_arguments)

        def staged(kind: Any) -> object:
            if is_dataclass(kind):
                return kind(**{field.name: staged(field.type) for field in fields(kind)})  # type: ignore[operator]
            value = Value(warp, next(remaining))
            memory = _SCALARS[kind].memory
            return Pointer(value, memory) if memory else value

        arguments = {name: staged(kind) for name, kind in _parameters(self.function).items()}
        constants = dict(zip(inspect.getfullargspec(self.function).kwonlyargs, self.constants, strict=True))
        self.function(warp, **arguments, **constants)

    def cells(self, arguments: Mapping[str, Any]) -> list[Any]:
        """Return the arguments of a launch as C scalars, in order."""
        parameters = _parameters(self.function)
        assert arguments.keys() == parameters.keys(), arguments.keys() ^ parameters.keys()
        numbers = [number for name in parameters for number in _numbers_in(arguments[name])]
        return [c_type(number) for c_type, number in zip(self.c_types, numbers, strict=True)]


@cache
def _parameters(function: Callable[..., None]) -> dict[str, Any]:
    specification = inspect.getfullargspec(function)
    return {name: specification.annotations[name] for name in specification.args[1:]}


@cache
def _scalars_of(function: Callable[..., None]) -> list[_Scalar]:
    return [scalar for kind in _parameters(function).values() for scalar in _scalars_in(kind)]


def _scalars_in(kind: Any) -> list[_Scalar]:
    if is_dataclass(kind):
        return [scalar for field in fields(kind) for scalar in _scalars_in(field.type)]
    return [_SCALARS[kind]]


def _numbers_in(argument: Any) -> Iterator[float]:
    if is_dataclass(argument):
        for part in vars(argument).values():
            yield from _numbers_in(part)
    else:
        yield argument
