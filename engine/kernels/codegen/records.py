"""Structs that Python fills and kernels read, each declared once as a class with typed fields."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

Address = int  # 0 stands for none
Scratch = int  # an offset in bytes into a worker's private memory
Float64 = Annotated[float, 64]

FLOAT_BYTES = 4
HALF_BYTES = 2  # of a 16-bit float
INT_BYTES = 8  # of an integer, a flag or an address
LINE_BYTES = 64  # of a cache line

_FIELD_TYPES: dict[Any, type] = {int: np.int64, bool: np.int64, float: np.float32, Float64: np.float64}


@dataclass_transform(kw_only_default=True)
class Record:
    """In Python, an instance holds the values. In a kernel, the same fields are those of the struct in memory."""

    dtype: ClassVar[np.dtype]

    def __init_subclass__(cls) -> None:
        declared: Any = dataclass(kw_only=True)(cls)
        layout = [(field.name, _field_type(field.type)) for field in fields(declared)]
        cls.dtype = np.dtype(layout, align=True)

    def values(self) -> tuple[Any, ...]:
        """Return the fields as NumPy takes them for one element of `dtype`."""
        return tuple([value.values() if isinstance(value, Record) else value for value in vars(self).values()])

    def packed(self) -> NDArray[Any]:
        return np.array(self.values(), self.dtype)


def table_of(records: Sequence[Record]) -> NDArray[Any]:
    """Pack records of one class, one after another."""
    return np.array([record.values() for record in records], records[0].dtype)


def _field_type(annotation: Any) -> Any:
    return _FIELD_TYPES.get(annotation) or annotation.dtype
