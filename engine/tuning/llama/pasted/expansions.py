"""What a $ or backticks stand for in a pasted command. Nothing is run to find out."""

import math
import os
import re
from collections.abc import Mapping

from rigtune.engine.base.errors import InputError

# Encloses, within a word, the name of a variable with no value, or a description of what only a shell can work out.
# That is an error only if the word is needed, which the name of a log or a key is not.
UNSET = "\0"
_BRACKETS = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"  # three deep, as in $(($(nproc) / 2))
EXPANSION = rf"\${_BRACKETS}|`[^`]*+`|\$\{{[^}}]*+\}}|\$\w+|\$[@*]"
_NUMBER = r"(?:0|[1-9][0-9]{0,9})"
_SUM_OF_PRODUCTS = re.compile(rf"{_NUMBER}(?:[-+*]{_NUMBER}){{0,9}}")
_QUOTIENT = re.compile(rf"({_NUMBER})/(?!0)({_NUMBER})")


def known(word: str) -> str:
    """Return a word that holds nothing without a value."""
    if UNSET not in word:
        return word
    missing = word.split(UNSET)[1]
    if re.fullmatch(r"\w+", missing):
        raise InputError(f"The command uses ${missing}, which is not set. Paste its assignment too.")
    raise InputError(f"The command needs a shell to work out {missing}, which is not done. Put the result there.")


def unknown(description: str) -> str:
    return f"{UNSET}{description}{UNSET}"


def expand_quoted(quoted: str, variables: Mapping[str, str]) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match[0] in ("`", "$("):
            raise never_closed(match[0])
        if match[0].startswith("\\"):
            return match[0][1].replace("\n", "")
        return value_of(match[0], variables)

    return re.sub(rf'\\[$`"\\\n]|{EXPANSION}|`|\$\(', replacement, quoted)


def never_closed(opening: str) -> InputError:
    return InputError(f"The command has a {opening} that is never closed. Paste all of it.")


def value_of(expansion: str, variables: Mapping[str, str]) -> str:
    if expansion.startswith("$(("):
        return _arithmetic(expansion[3:-2], variables)
    if expansion.startswith(("$(", "`")):
        return _output(expansion.removeprefix("$")[1:-1].split(), variables)
    if expansion in ("$@", "$*"):
        return ""
    if not (parts := re.fullmatch(r"\$\{?(\w+)(?:\[[@*]])?(?:(:?[-=?])(.*?))?\}?", expansion, re.DOTALL)):
        return unknown(expansion[:40])
    name, operator, default = parts.groups()
    value = variables.get(name)
    if operator and operator[-1] != "?" and (value is None or (not value and operator[0] == ":")):
        return expand_quoted(default.strip("\"'"), variables)
    return unknown(name) if value is None else value


def _output(words: list[str], variables: Mapping[str, str]) -> str:
    if not words or words[0].startswith("#"):  # the way to put a comment between continued lines
        return ""
    if words == ["nproc"]:
        return str(len(os.sched_getaffinity(0)))
    if words == ["nproc", "--all"]:
        return str(os.cpu_count())
    if words == ["pwd"]:
        return value_of("$PWD", variables)
    if words[:-1] in (["which"], ["command", "-v"]) and words[-1] in ("llama-server", "llama"):
        return words[-1]  # which is looked up on the path later
    return unknown(f"$({words[0][:20]} ...)")  # its arguments may hold a key


def _arithmetic(text: str, variables: Mapping[str, str]) -> str:
    """Enough for a context such as 32 * 1024, or for half of the CPUs."""
    expanded = re.sub(r"\b[A-Za-z_]\w*", lambda name: variables.get(name[0], "?"), expand_quoted(text, variables))
    formula = re.sub(r"\s*([-+*/])\s*", r"\1", " ".join(expanded.split()))
    if quotient := _QUOTIENT.fullmatch(formula):
        return str(int(quotient[1]) // int(quotient[2]))
    if not _SUM_OF_PRODUCTS.fullmatch(formula):
        return unknown(f"$(({text[:40]}))")
    terms = re.findall(r"[-+]?[^-+]+", formula)
    return str(sum(math.prod(map(int, term.split("*"))) for term in terms))
