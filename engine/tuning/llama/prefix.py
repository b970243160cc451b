"""Reads what stands before the program in a pasted command: variables, numactl and taskset."""

import re
from pathlib import PurePath

from rigtune.engine.errors import InputError
from rigtune.engine.idlist import format_ids, parse_ids
from rigtune.engine.machine.topology import Topology
from rigtune.engine.tuning.llama.shell_words import ASSIGNMENT

_TRANSPARENT = ("env", "exec", "time", "nohup", "command", "setsid", "sudo")
_NUMACTL = {
    "interleave": ("-i", "--interleave"),
    "bind": ("-m", "--membind"),
    "preferred": ("-p", "--preferred"),
    "nodes": ("-N", "--cpunodebind", "-c", "--cpubind"),
    "cpus": ("-C", "--physcpubind"),
}


def read_prefix(words: list[str], topology: Topology) -> tuple[dict[str, str], dict[str, str]]:
    """Return the variables that it sets, and the settings `cpus` and `memory`."""
    variables, settings, words = dict[str, str](), dict[str, str](), list(words)
    try:
        while words:
            word = words.pop(0)
            if assignment := ASSIGNMENT.fullmatch(word):
                variables[assignment[1]] = assignment[2]
            elif PurePath(word).name == "numactl":
                settings |= _numactl(words, topology)
            elif PurePath(word).name == "taskset":
                settings["cpus"] = _taskset(words)
            elif PurePath(word).name not in _TRANSPARENT:
                raise InputError(
                    f"The command starts the server through {word[:60]!r}. Only variables, numactl and taskset are "
                    "understood: paste the command without it."
                )
    except (ValueError, IndexError) as error:
        raise InputError(f"The command's numactl or taskset is not understood: {error}. Correct it.") from error
    return variables, settings


def _numactl(words: list[str], topology: Topology) -> dict[str, str]:
    settings = {}
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        if word in ("-l", "--localalloc"):
            settings["memory"] = "local"
            continue
        flag, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        if not (meaning := next((name for name, flags in _NUMACTL.items() if flag in flags), None)):
            raise ValueError(f"it has the option {flag}")
        value = value or words.pop(0)
        if meaning == "cpus":
            settings["cpus"] = format_ids(topology.allowed_cpus if value == "all" else parse_ids(value))
        elif meaning == "nodes":
            nodes = [node for node in topology.nodes if value == "all" or node.id in parse_ids(value)]
            if not (cpus := [cpu for node in nodes for cpu in node.cpus if cpu in topology.allowed_cpus]):
                raise ValueError(f"node {value} has no allowed CPU here")
            settings["cpus"] = format_ids(cpus)
        else:
            settings["memory"] = f"{meaning}:{format_ids(topology.allowed_memory_nodes) if value == 'all' else value}"
    return settings


def _taskset(words: list[str]) -> str:
    if (word := words.pop(0)) not in ("-c", "--cpu-list"):
        mask = int(word.replace(",", ""), 16)
        return format_ids(bit for bit in range(mask.bit_length()) if mask >> bit & 1)
    cpus: list[int] = []
    for part in words.pop(0).split(","):
        stride = re.fullmatch(r"(.+):([1-9]\d*)", part)
        cpus += parse_ids(stride[1])[:: int(stride[2])] if stride else parse_ids(part)
    return format_ids(cpus)
