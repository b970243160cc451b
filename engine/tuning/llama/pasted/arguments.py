"""Groups a server's arguments into options, under the names that its build gives them."""

import re

from rigtune.engine.base.errors import InputError
from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import SPELLINGS, Option
from rigtune.engine.tuning.llama.pasted import dashes
from rigtune.engine.tuning.llama.pasted.expansions import UNSET

# Short spellings that are acted on even where a build's --help leaves them out.
_LONG_SPELLINGS = {
    "-C": "--cpu-mask",
    "-Cr": "--cpu-range",
    "-Cb": "--cpu-mask-batch",
    "-Crb": "--cpu-range-batch",
    "-hf": "--hf-repo",
    "-hfr": "--hf-repo",
    "-hff": "--hf-file",
    "-hfd": "--hf-repo-draft",
    "-hfrd": "--hf-repo-draft",
    "-dio": "--direct-io",
    "-ndio": "--no-direct-io",
    "-lm": "--load-mode",
}
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(=|$)", re.ASCII)
_NUMBERS = re.compile(r"-?[\d.]*(-\d*)?")  # a negative number or a range


def options_in(words: list[str], build: Build, notes: list[str]) -> list[Option]:
    options: list[Option] = []
    for word in words:
        mended = dashes.as_flag(word, build.flags)
        flag, equals, value = mended.partition("=")
        flag = flag.replace("_", "-")
        is_awaited = bool(options) and _awaits_value(options[-1], build) and flag not in build.flags
        if _FLAG.match(mended) and not is_awaited:
            options.append([long_name(flag, build), value] if equals else [long_name(flag, build)])
        elif options:
            plain = dashes.with_plain_dashes(word)
            mended = plain if _NUMBERS.fullmatch(plain) else word
            options[-1].append(mended)
        else:
            raise InputError(f"The command has {word.replace(UNSET, '')[:40]!r} where a flag should be. Correct it.")
        if mended != word:
            notes.append(dashes.note_on(word, mended))
    return options


def long_name(flag: str, build: Build) -> str:
    return build.flags[flag].name if flag in build.flags else _LONG_SPELLINGS.get(flag, flag)


def setting_of(flag: str, build: Build) -> str | None:
    """The tuned setting that a flag stands for, if the build has it under any spelling."""
    for name, spellings in SPELLINGS.items():
        if flag in spellings and any(spelling in build.flags for spelling in spellings):
            return name
    return None


def _awaits_value(option: Option, build: Build) -> bool:
    flag = build.flags.get(option[0])
    if not flag or option[0] in ("--flash-attn", "--fit"):  # which older commands give with no value
        return False
    return flag.takes_value and len(option) == 1
