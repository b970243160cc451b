"""Scans the header of one GGUF file. Arrays are located, and decoded only when asked for."""

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf.constants import GGUF_DEFAULT_ALIGNMENT, GGUFValueType

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.units import round_up
from rigtune.engine.model.tensor_types import OTHER_TYPE_NAMES, TENSOR_TYPES
from rigtune.engine.plan.tensor import Tensor

MAX_TENSORS = 200_000
MAX_KEYS = 100_000
MAX_ARRAY_ITEMS = 4_000_000  # in all of a file's arrays together
MAX_STRING_BYTES = 64 * 2**20
MAX_DIMENSIONS = 4

_NUMBER_CODES: dict[int, str] = {  # as the struct module names them
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
_LENGTH = struct.Struct("<Q")


class HeaderCutOffError(InputError):
    """More of the file is needed to read its header."""


@dataclass(frozen=True)
class Array:
    path: Path
    offset_bytes: int
    item_type: int
    length: int

    def read(self) -> list[Any]:
        with _mapped(self.path) as data:
            cursor = _Cursor(self.path, data, self.offset_bytes)
            if self.item_type == GGUFValueType.STRING:
                return [cursor.string() for _ in range(self.length)]
            return list(cursor.numbers(f"{self.length}{_NUMBER_CODES[self.item_type]}"))


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: list[Tensor]
    missing_bytes: int  # of its tensors, in a file that is cut off


class _Cursor:
    def __init__(self, path: Path, data: mmap.mmap, at: int) -> None:
        self.path = path
        self.data = data
        self.at = at
        self.items_left = MAX_ARRAY_ITEMS

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.path} is damaged: {cause}. Download it again.")

    def cut_off(self) -> InputError:
        return HeaderCutOffError(f"{self.path} is cut off inside its header. Download it again.")

    def advance(self, size_bytes: int) -> int:
        start = self.at
        self.at += size_bytes
        if self.at > len(self.data):
            raise self.cut_off()
        return start

    def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{codes}", self.data, self.advance(struct.calcsize(f"<{codes}")))

    def count(self, what: str, limit: int, code: str = "Q") -> int:
        (count,) = self.numbers(code)
        if count > limit:
            raise self.damaged(f"it claims {count:,} {what}, and the limit is {limit:,}")
        return count

    def string(self) -> str:
        start = self.advance(self.count("bytes in one string", MAX_STRING_BYTES))
        return self.data[start : self.at].decode(errors="replace")

    def value(self) -> Any:
        (kind,) = self.numbers("I")
        if kind == GGUFValueType.STRING:
            return self.string()
        return self.array() if kind == GGUFValueType.ARRAY else self.numbers(self.number_code(kind))[0]

    def number_code(self, kind: int) -> str:
        if kind not in _NUMBER_CODES:
            raise self.damaged(f"its metadata has a value of the unexpected type {kind}")
        return _NUMBER_CODES[kind]

    def array(self) -> Array:
        (kind,) = self.numbers("I")
        length = self.count("more array items", self.items_left)
        self.items_left -= length
        array = Array(self.path, self.at, kind, length)
        if kind == GGUFValueType.STRING:
            self.skip_strings(length)
        else:
            self.advance(length * struct.calcsize(f"<{self.number_code(kind)}"))
        return array

    def skip_strings(self, count: int) -> None:
        # Locals are quicker, and a vocabulary has 500,000 of these.
        at = self.at
        data = self.data
        read_length = _LENGTH.unpack_from
        try:
            for _ in range(count):
                at += 8 + read_length(data, at)[0]
        except (struct.error, OverflowError) as error:
            raise self.cut_off() from error
        self.advance(at - self.at)


def _mapped(path: Path) -> mmap.mmap:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the path of a .gguf file.")
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. Download it again.")
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


def _not_gguf(path: Path, start: bytes) -> InputError:
    if start.startswith(b"version https://git-lfs"):
        return InputError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull` in its repository.")
    if b"<html" in start.lower() or b"<!doctype html" in start.lower():
        return InputError(f"{path} is an HTML page, not a model. Download the file itself, or use hf:OWNER/REPO/FILE.")
    return InputError(f"{path} is not a GGUF file. Choose one, or convert it with llama.cpp's convert_hf_to_gguf.py.")


def read_header(path: Path) -> Header:
    with _mapped(path) as data:
        if data[:4] != b"GGUF":
            raise _not_gguf(path, data[:1024])
        cursor = _Cursor(path, data, 4)
        (version,) = cursor.numbers("I")
        if version not in (2, 3):
            found = "big-endian" if version >> 24 in (2, 3) else f"GGUF version {version}"
            raise InputError(f"{path} is {found}. Use a little-endian file of GGUF version 2 or 3.")
        tensor_count = cursor.count("tensors", MAX_TENSORS)
        key_count = cursor.count("metadata keys", MAX_KEYS)
        metadata = {cursor.string(): cursor.value() for _ in range(key_count)}
        alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1:
            raise cursor.damaged("its alignment is not a positive number")
        tensors = _read_tensors(cursor, tensor_count, alignment)
        end = max((tensor.offset_bytes + tensor.size_bytes for tensor in tensors), default=0)
        return Header(metadata, tensors, missing_bytes=max(0, end - len(data)))


def _read_tensors(cursor: _Cursor, count: int, alignment: int) -> list[Tensor]:
    entries: list[tuple[str, tuple[int, ...], int, int]] = []
    for _ in range(count):
        name = cursor.string()
        dimensions = cursor.count("dimensions in one tensor", MAX_DIMENSIONS, "I")
        shape = cursor.numbers(f"{dimensions}Q") or (1,)
        type_id, offset = cursor.numbers("IQ")
        entries.append((name, shape, type_id, offset))
    data_start = round_up(cursor.at, alignment)
    file_bytes = len(cursor.data)
    offsets = sorted(entry[-1] for entry in entries)
    next_offset = dict(zip(offsets, [*offsets[1:], file_bytes - data_start], strict=False))

    tensors = []
    for name, shape, type_id, offset in entries:
        if type_id in TENSOR_TYPES:
            kind = TENSOR_TYPES[type_id]
            type_name = kind.name
            if shape[0] % kind.block_weights:
                raise cursor.damaged(f"the rows of {name!r} are not whole {type_name} blocks")
            size_bytes = math.prod(shape[1:]) * kind.row_bytes(shape[0])
        else:  # a fork's type, or a newer one: the gap to the next tensor still gives its size
            type_name = OTHER_TYPE_NAMES.get(type_id, f"type {type_id}")
            size_bytes = max(0, next_offset[offset] - offset)
        tensors.append(Tensor(name, type_name, shape, cursor.path, data_start + offset, size_bytes))
    return tensors
