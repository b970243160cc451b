"""A model on disk: the metadata and tensors of all its shards."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.units import format_bytes
from rigtune.engine.model.header import Array, Header, read_header
from rigtune.engine.model.tensor_types import IK_TYPES, OTHER_TYPE_NAMES
from rigtune.engine.plan.tensor import Tensor

# Saved profiles and history know these types by their numbers.
_IK_NAMES = {type_id: kind.name for type_id, kind in IK_TYPES.items()} | OTHER_TYPE_NAMES
_FINGERPRINTED_AS = {name: f"type {type_id}" for type_id, name in _IK_NAMES.items()}

SYNTHETIC_KEY = "rigtune.synthetic"
T = TypeVar("T")


@dataclass(frozen=True)
class ModelFile:
    paths: tuple[Path, ...]
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]
    missing_bytes: int = 0  # of a file that is cut off, and was opened for its header alone

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """Return a metadata value. Without a default, the key must be there."""
        value = self.metadata.get(key, default)
        if kind is float and isinstance(value, int):
            value = float(value)
        if not isinstance(value, kind):
            fault = "is missing" if value is None else "has the wrong type"
            raise InputError(f"In {self.paths[0]}, the metadata key {key} {fault}. Convert or download it again.")
        return value

    def array(self, key: str, kind: type[T]) -> list[T]:
        items = self.get(key, Array).read()
        if items and not isinstance(items[0], kind):
            raise InputError(f"In {self.paths[0]}, the array {key} has the wrong type. Convert or download it again.")
        return items

    @property
    def architecture(self) -> str:
        return self.get("general.architecture", str, "unknown")

    @property
    def name(self) -> str:
        # The converter names a model after its folder, which in the Hugging Face cache is a commit's hash.
        name = self.get("general.name", str, "")
        return self.paths[0].stem if re.fullmatch(r"([0-9a-f]{40})?", name, re.IGNORECASE) else name

    @property
    def synthetic(self) -> bool:
        return self.get(SYNTHETIC_KEY, bool, False)

    @property
    def tensor_bytes(self) -> int:
        return sum(tensor.size_bytes for tensor in self.tensors.values())

    @property
    def fingerprint(self) -> str:
        """A digest of what decides speed. It survives moving, renaming and splitting the file."""
        tensors = sorted(
            (tensor.name, _FINGERPRINTED_AS.get(tensor.type, tensor.type), tensor.shape)
            for tensor in self.tensors.values()
        )
        used = self.metadata.get(f"{self.architecture}.expert_used_count")
        return hashlib.sha256(repr((self.architecture, str(used), tensors)).encode()).hexdigest()[:16]


def shard_names(name: str) -> list[str]:
    """Return the names of all the shards that `name` is one of, going by the name alone."""
    match = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", name)
    if not match:
        return [name]
    return [f"{match[1]}-{number:05}-of-{match[2]}.gguf" for number in range(1, int(match[2]) + 1)]


def open_model(path: Path, header_only: bool = False) -> ModelFile:
    """Read the headers of a model, given any of its shards. With `header_only`, its tensors need not be there."""
    path = path.absolute()  # not resolved: in the Hugging Face cache only the link has the shard's name
    given = read_header(path)
    count = given.metadata.get("split.count", 1)
    shards = _read_shards(path, given, count) if isinstance(count, int) and count > 1 else {path: given}
    for shard, header in shards.items():
        if header.missing_bytes and not header_only:
            raise cut_off(shard, header.missing_bytes)
    listed = [tensor for header in shards.values() for tensor in header.tensors]
    metadata = next(iter(shards.values())).metadata
    tensors = {tensor.name: tensor for tensor in listed}
    if len(tensors) < len(listed):
        raise InputError(f"{path} lists a tensor twice. Download it again.")
    if len(shards) > 1 and metadata.get("split.tensors.count", len(tensors)) != len(tensors):
        raise InputError(f"The shards of {path} come from different splits. Download them all again.")
    return ModelFile(tuple(shards), metadata, tensors, sum(header.missing_bytes for header in shards.values()))


def cut_off(path: Path, missing_bytes: int) -> InputError:
    return InputError(
        f"{path} is cut off: its tensors need {format_bytes(missing_bytes)} more than the file holds. "
        "Finish or repeat the download."
    )


def _read_shards(path: Path, given: Header, count: int) -> dict[Path, Header]:
    paths = [path.with_name(name) for name in shard_names(path.name)]
    if len(paths) != count:
        raise InputError(f"{path} is one of {count} shards. Name them NAME-00001-of-{count:05}.gguf and so on.")
    shards = {}
    for number, shard in enumerate(paths):
        if not shard.exists():
            raise InputError(f"Shard {number + 1} of {count} is missing: {shard}. Download it into the same folder.")
        shards[shard] = given if shard == path else read_header(shard)
        if shards[shard].metadata.get("split.no") != number:
            raise InputError(f"{shard} is not shard {number + 1} of {count}, as its name says. Download it again.")
    return shards
