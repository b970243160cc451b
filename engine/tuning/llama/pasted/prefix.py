"""Reads what stands before the program in a pasted command: variables, and programs such as numactl and nice."""

import copy
import getopt
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from rigtune.engine.base.errors import InputError
from rigtune.engine.machine.topology import Topology
from rigtune.engine.tuning.llama.pasted import dashes
from rigtune.engine.tuning.llama.pasted.binding import Binding
from rigtune.engine.tuning.llama.pasted.expansions import known
from rigtune.engine.tuning.llama.pasted.shell_words import ASSIGNMENT

# Each program's short and long options, as getopt takes them.
_OPTIONS = {
    "numactl": (
        "abli:w:m:p:P:N:c:C:",
        "all balancing localalloc interleave= weighted-interleave= membind= preferred= preferred-many= cpunodebind= "
        "cpubind= physcpubind=",
    ),
    "taskset": ("ac", "all-tasks cpu-list"),
    "env": ("ivu:C:S:", "ignore-environment debug unset= chdir= split-string="),
    "nice": ("n:", "adjustment="),
    "chrt": (
        "abdefioRrvT:P:D:",
        "all-tasks batch deadline ext fifo idle other reset-on-fork rr verbose sched-runtime= sched-period= "
        "sched-deadline=",
    ),
    "ionice": ("tc:n:", "ignore class= classdata="),
    "stdbuf": ("i:o:e:", "input= output= error="),
    "prlimit": ("", ""),  # its values are optional, which getopt cannot say
    "sudo": (
        "ABbEHiknNPSsC:D:g:p:r:t:T:u:",
        "askpass bell background preserve-env set-home login reset-timestamp non-interactive preserve-groups stdin "
        "shell close-from= chdir= group= prompt= role= type= command-timeout= user=",
    ),
    "doas": ("nu:", ""),
    "runuser": ("mpg:G:u:", "preserve-environment group= supp-group= user="),
    "screen": ("dDmLS:", ""),
    "systemd-inhibit": ("", "what= who= why= mode="),
    "time": ("apqvf:o:", "append portability quiet verbose format= output="),
    "timeout": ("fpvk:s:", "foreground preserve-status verbose kill-after= signal="),
    "setsid": ("cfw", "ctty fork wait"),
    "nohup": ("", ""),
    "exec": ("la:", ""),
    "command": ("p", ""),
}
_KEPT = ("nice", "chrt", "ionice", "stdbuf", "prlimit")
_SERVER = re.compile(r"[\w.-]*llama[\w.-]*server[\w.-]*|server")


@dataclass
class Prefix:
    directory: Path
    variables: dict[str, str] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)  # * stands for all
    binding: Binding = field(default_factory=Binding)
    kept: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def set_variable(self, name: str, value: str) -> None:
        self.variables[name] = value
        if name in self.unset:
            self.unset.remove(name)

    def remove_variable(self, name: str) -> None:
        if name == "*":
            self.variables.clear()
        self.variables.pop(name, None)
        if name not in self.unset:
            self.unset.append(name)


def program_length(words: list[str]) -> int:
    """How many of the first words name the server: 1 for llama-server, 2 for llama serve, and otherwise 0."""
    if not words or ASSIGNMENT.match(words[0]):
        return 0
    name = dashes.with_plain_dashes(PurePath(words[0]).name)
    if name == "llama" and words[1:2] in (["serve"], ["server"]):
        return 2
    return 1 if _SERVER.fullmatch(name) else 0


def read_prefix(words: list[str], surroundings: Prefix, topology: Topology) -> tuple[Prefix, list[str]]:
    """Return what the prefix adds to the lines before it, and the words that follow it."""
    prefix = copy.deepcopy(surroundings)
    while words:
        name = PurePath(words[0]).name
        if assignment := ASSIGNMENT.fullmatch(words[0]):
            prefix.set_variable(assignment[1], assignment[2])
            words = words[1:]
        elif name in _OPTIONS:
            try:
                words = _read_program(name, words, prefix, topology)
            except (getopt.GetoptError, ValueError) as error:
                raise InputError(f"The command's {name} is not understood: {error}. Correct it.") from error
        else:
            break
    return prefix, words


def _read_program(name: str, words: list[str], prefix: Prefix, topology: Topology) -> list[str]:
    words = _with_mended_dashes(name, words, prefix)
    options, rest = _parse(name, words[1:])
    operand = ""
    if name in ("taskset", "timeout") or (name == "chrt" and rest and rest[0].isdecimal()):
        if not rest:
            raise ValueError("it has no operand")
        operand, *rest = rest
    if name in _KEPT:
        prefix.kept += map(known, words[: len(words) - len(rest)])
    elif name == "numactl":
        prefix.binding.apply_numactl([(flag, known(value)) for flag, value in options], topology)
    elif name == "taskset":
        is_list = any(flag in ("-c", "--cpu-list") for flag, _ in options)
        prefix.notes += prefix.binding.apply_taskset(known(operand), is_list, topology)
    elif name == "env":
        return _apply_env(options, rest, prefix)
    elif name in ("sudo", "doas", "runuser"):
        for flag, value in options:
            if flag in ("-D", "--chdir"):
                prefix.directory /= known(value)
        prefix.notes.append(f"{name} and its options are not kept: trials and launchers run as the present user.")
    elif name not in ("exec", "command") or options:
        prefix.notes.append(f"{name} is not kept: a trial or a launcher runs the server itself.")
    return rest


def _parse(name: str, arguments: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    # What getopt cannot read is passed over: nice -5, prlimit's limits, and sudo --preserve-env=NAMES.
    if name == "nice" and arguments and re.fullmatch(r"-[-+]?\d+", arguments[0]):
        arguments = arguments[1:]
    while name == "prlimit" and arguments and arguments[0].startswith("-"):
        arguments = arguments[1:]
    if name == "sudo":
        arguments = [re.sub(r"^--preserve-env=.*", "-E", word) for word in arguments]
    short, long = _OPTIONS[name]
    return getopt.getopt(arguments, short, long.split())


def _with_mended_dashes(name: str, words: list[str], prefix: Prefix) -> list[str]:
    """As far as the next program, which has options of its own."""
    long_flags = {f"--{option.rstrip('=')}" for option in _OPTIONS[name][1].split()}
    mended = list(words)
    for index, word in enumerate(words[1:], 1):
        if program_length(words[index : index + 2]) or PurePath(word).name in _OPTIONS:
            break
        mended[index] = dashes.as_flag(word, long_flags)
        if mended[index] != word:
            prefix.notes.append(dashes.note_on(word, mended[index]))
    return mended


def _apply_env(options: list[tuple[str, str]], rest: list[str], prefix: Prefix) -> list[str]:
    if rest[:1] == ["-"]:
        prefix.remove_variable("*")
        rest = rest[1:]
    for flag, value in options:
        if flag in ("-i", "--ignore-environment"):
            prefix.remove_variable("*")
        elif flag in ("-u", "--unset"):
            prefix.remove_variable(known(value))
        elif flag in ("-C", "--chdir"):
            prefix.directory /= known(value)
        elif flag in ("-S", "--split-string"):
            rest = ["env", *shlex.split(value), *rest]
    return rest
