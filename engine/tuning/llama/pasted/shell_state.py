"""The variables and folder of a pasted script, as its lines change them."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.tuning.llama.pasted.expansions import UNSET, known
from rigtune.engine.tuning.llama.pasted.prefix import Prefix
from rigtune.engine.tuning.llama.pasted.shell_words import ADDITION, ASSIGNMENT

_DECLARING = ("export", "declare", "typeset", "readonly", "local")
_MOST_SUBSHELLS = 32


@dataclass
class _Saved:
    variables: dict[str, str]
    surroundings: Prefix


class ShellState:
    def __init__(self) -> None:
        self.surroundings = Prefix(Path.cwd())  # what a program that is started now gets
        self.variables = {**os.environ, "PWD": str(Path.cwd())}  # exported or not
        self._exports_all = False
        self._outer_shells: list[_Saved] = []

    def follow(self, words: list[str]) -> bool:
        """Apply a line that sets the folder or variables, and return whether it was one."""
        operands = [word for word in words[1:] if not word.startswith("-")]
        switches = "".join(word for word in words[1:] if word.startswith("-"))
        if words[0] in ("cd", "pushd") and len(operands) == 1:
            if f"{UNSET}$" in operands[0]:  # such as the script's own folder, where it is likely pasted from
                return False
            self._change_directory(known(operands[0]))
        elif words == ["cd"]:
            self._change_directory(self.variables.get("HOME", ""))
        elif words[0] == "unset":
            for name in operands:
                self.variables.pop(name, None)
                self.surroundings.remove_variable(name)
        elif words[0] in _DECLARING:
            for word in operands:
                self._assign(word, words[0] == "export" or "x" in switches)
        elif all(ASSIGNMENT.match(word) or ADDITION.match(word) for word in words):
            for word in words:
                self._assign(word, self._exports_all)
        elif words[0] == "set" and "--" not in words:  # no other of the shell's options reaches the server
            if "a" in switches or words[1:] == ["-o", "allexport"]:
                self._exports_all = True
            elif words[1:] in (["+a"], ["+o", "allexport"]):
                self._exports_all = False
        else:
            return False
        return True

    def enter_subshell(self) -> None:
        if len(self._outer_shells) == _MOST_SUBSHELLS:
            raise InputError(f"The command's brackets are over {_MOST_SUBSHELLS} deep. Paste only the command.")
        self._outer_shells.append(_Saved(dict(self.variables), copy.deepcopy(self.surroundings)))

    def leave_subshell(self) -> None:
        if self._outer_shells:  # or the bracket ends a pattern of `case`
            saved = self._outer_shells.pop()
            self.variables.clear()
            self.variables.update(saved.variables)
            self.surroundings = saved.surroundings

    def start_shell_under(self, prefix: Prefix) -> None:
        self.surroundings = prefix
        self.variables.update(prefix.variables, PWD=str(prefix.directory))

    def _change_directory(self, folder: str) -> None:
        self.surroundings.directory /= folder
        self.variables["PWD"] = str(self.surroundings.directory)

    def _assign(self, word: str, exports: bool) -> None:
        name, equals, value = word.partition("=")
        if ADDITION.match(word):
            name = name.removesuffix("+")
            value = self.variables.get(name, "") + value
        if equals:
            self.variables[name] = value
        if name in self.variables and (exports or name in self.surroundings.variables or name in os.environ):
            self.surroundings.set_variable(name, self.variables[name])
