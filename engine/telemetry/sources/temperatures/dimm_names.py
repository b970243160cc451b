"""What a temperature sensor's name tells: whether it is on a memory module, and by which socket."""

import re
from collections import Counter
from collections.abc import Iterable

_MODULE = re.compile(r"DIMM|DDR\d|\bMemory\b", re.IGNORECASE)
_LOOK_ALIKE = re.compile(r"VR|\bP?V_?(DIMM|DDR|MEM)|Zone|Ma?rgi?n|Ambient|Inlet|Outlet|\bAir\b|Board", re.IGNORECASE)


def is_module(name: str, on_memory: bool = False) -> bool:
    """`on_memory` is the firmware's word, which it also gives to the regulators and the air near the modules."""
    return (on_memory or bool(_MODULE.search(name))) and not _LOOK_ALIKE.search(name)


def numbered_apart(names: Iterable[str]) -> list[str]:
    """Number the repeats of a name."""
    seen: Counter[str] = Counter()
    labels = []
    for name in names:
        seen[name] += 1
        labels.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return labels
