"""The CPUs and memory policy that numactl, taskset and llama.cpp's own masks ask for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.machine.topology import Topology
from rigtune.engine.tuning.llama.command import CPU_MASK_FLAG, Option
from rigtune.engine.tuning.llama.pasted.dashes import with_plain_dashes

_POLICIES = {
    "-i": "interleave",
    "--interleave": "interleave",
    "-w": "weighted-interleave",
    "--weighted-interleave": "weighted-interleave",
    "-m": "bind",
    "--membind": "bind",
    "-p": "preferred",
    "--preferred": "preferred",
    "-P": "preferred-many",
    "--preferred-many": "preferred-many",
}


@dataclass
class Binding:
    cpus: tuple[int, ...] = ()
    memory: str | None = None
    numactl_flags: list[str] = field(default_factory=list)

    def apply_numactl(self, options: list[tuple[str, str]], topology: Topology) -> None:
        cpus = self.cpus or topology.allowed_cpus  # its lists count from where it is started
        nodes: tuple[int, ...] = ()
        policies = []
        for flag, value in options:
            if flag in ("-a", "--all"):
                cpus = topology.allowed_cpus
            elif flag in ("-b", "--balancing"):
                self.numactl_flags = ["--balancing"]
            elif flag in ("-l", "--localalloc"):
                policies.append("local")
            elif flag in ("-C", "--physcpubind"):
                self.cpus = _numactl_ids(value, cpus, "CPU")
            elif flag in _POLICIES:
                nodes = _nodes(value, topology.allowed_memory_nodes, nodes)
                if _POLICIES[flag] == "preferred" and len(nodes) > 1:
                    raise ValueError(f"{flag} takes one node, and --preferred-many several")
                policies.append(f"{_POLICIES[flag]}:{format_ids(nodes)}")
            else:
                nodes = _nodes(value, [node.id for node in topology.nodes], nodes)
                on_nodes = {cpu for node in topology.nodes if node.id in nodes for cpu in node.cpus}
                self.cpus = tuple(cpu for cpu in topology.allowed_cpus if cpu in on_nodes)
                if not self.cpus:
                    raise ValueError(f"node {value} has no allowed CPU here")
        if len(policies) > 1:
            raise ValueError(f"it has the policies {' and '.join(policies)}, and takes one")
        if policies:
            self.memory = policies[0]
        if self.numactl_flags and not self.memory:
            raise ValueError("--balancing needs --membind")

    def apply_taskset(self, operand: str, is_list: bool, topology: Topology) -> list[str]:
        """Return any note. The kernel passes over the CPUs that a process may not use."""
        asked = _strided_ids(with_plain_dashes(operand)) if is_list else _bits(operand.replace(",", ""))
        self.cpus = tuple(cpu for cpu in topology.allowed_cpus if cpu in asked)
        if not self.cpus:
            raise ValueError(f"none of the CPUs {operand[:40]} may be used here")
        if missing := asked - set(self.cpus):
            return [f"taskset names CPUs {format_ids(missing)}, which may not be used here and are left out."]
        return []

    def apply_masks(self, options: list[Option], topology: Topology) -> list[str]:
        """Return any note. Some builds ignore their masks, so the process is bound to those CPUs as well."""
        masks = [option for option in options if CPU_MASK_FLAG.fullmatch(option[0]) and len(option) == 2]
        asked = {cpu for flag, value in masks for cpu in _masked_cpus(flag, value, topology)}
        if missing := asked - set(topology.allowed_cpus):
            return [f"The CPU masks are kept, but CPUs {format_ids(missing)} in them may not be used here."]
        binds_decoding = any(flag in ("--cpu-mask", "--cpu-range") for flag, _ in masks)
        if self.cpus or not asked or not binds_decoding:
            return []
        self.cpus = tuple(sorted(asked))
        return [f"The CPU masks are kept. Some builds ignore them, so it is also bound to CPUs {format_ids(asked)}."]


def _nodes(text: str, allowed: Iterable[int], previous: tuple[int, ...]) -> tuple[int, ...]:
    if text == "same" and previous:
        return previous
    if ":" in text:
        raise ValueError(f"it names a node by the device {text[:40]}, and Rigtune needs the node's number")
    return _numactl_ids(text, tuple(allowed), "node")


def _numactl_ids(text: str, allowed: tuple[int, ...], kind: str) -> tuple[int, ...]:
    """A leading ! inverts the list, and a + then makes its numbers count among the allowed ones."""
    text = with_plain_dashes(text)
    listed = text.removeprefix("!").removeprefix("+")
    if listed == "all":
        ids = allowed
    elif text.startswith(("+", "!+")):
        places = parse_ids(listed.replace("+", ""))
        if places and places[-1] >= len(allowed):
            raise ValueError(f"{text[:40]} counts past the {len(allowed)} that it may use")
        ids = tuple(allowed[place] for place in places)
    else:
        ids = parse_ids(listed)
    if missing := set(ids) - set(allowed):
        raise ValueError(f"{kind} {format_ids(missing)} may not be used here, only {format_ids(allowed)}")
    if text.startswith("!"):
        ids = tuple(other for other in allowed if other not in ids)
    if not ids:
        raise ValueError(f"{text[:40]!r} leaves no {kind}")
    return ids


def _strided_ids(text: str) -> set[int]:
    ids: set[int] = set()
    for part in text.split(","):
        strided = re.fullmatch(r"(.+):([1-9]\d*)", part)
        ids.update(parse_ids(strided[1])[:: int(strided[2])] if strided else parse_ids(part))
    return ids


def _bits(hexadecimal: str) -> set[int]:
    if not re.fullmatch(r"(0[xX])?[0-9a-fA-F]{1,2048}", hexadecimal):
        raise ValueError(f"{hexadecimal[:40]!r} is not a mask in hexadecimal")
    mask = int(hexadecimal, 16)
    return {bit for bit in range(mask.bit_length()) if mask >> bit & 1}


def _masked_cpus(flag: str, value: str, topology: Topology) -> set[int]:
    try:
        if "mask" in flag:
            return _bits(value)
        if not (ends := re.fullmatch(r"(\d*)-(\d*)", value)):
            raise ValueError(f"{value[:40]!r} is not a range such as 0-7")
        return set(parse_ids(f"{ends[1] or 0}-{ends[2] or max(topology.allowed_cpus)}"))
    except ValueError as error:
        raise InputError(f"The command's {flag} is not understood: {error}. Correct it.") from error
