"""Asks a build's llama-fit-params, which plans a server's buffers from the header without loading any weights."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.tuning.llama.build import Flag, parse_flags, run
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.llama.start import ServerStart, start_of

_PROGRAM = "llama-fit-params"
_MIB = 2**20
# Only the flags that bear on memory are passed, so that it writes no log and fetches nothing.
_ABOUT_MEMORY = re.compile(
    r"--(no-)?(model|rpc|device|ctx-size|u?batch-size|parallel|flash-attn|cache-type-[kv]|swa-full|kv-offload|op-offload"
    r"|n-gpu-layers|tensor-split|split-mode|main-gpu|override-(tensor|kv)|(n-)?cpu-(moe|ffn)|moe-cache-mib|fit-.*)"
)
_FITTED = {"-c": "context", "-ngl": "gpu_layers", "-ts": "tensor_split", "-ot": "override_tensor"}


@dataclass(frozen=True)
class FitTool:
    command: LlamaCommand
    model_path: str
    program: list[str]
    flags: dict[str, Flag]

    @classmethod
    def beside(cls, command: LlamaCommand, model_path: str) -> "FitTool | None":
        start = start_of(command, LlamaSettings(), model_path)
        server = Path(start.program[0])
        program = [str(server), "fit-params"] if command.subcommand else [str(server.resolve().with_name(_PROGRAM))]
        flags = parse_flags(_output(replace(start, program=program), "--help"))
        return cls(command, model_path, program, flags) if "--fit" in flags else None

    def used_bytes(self, settings: LlamaSettings) -> tuple[Counter[str], Counter[str]] | None:
        """By device, all that it would hold, and how much of that is its compute buffer."""
        if "--fit-print" not in self.flags:
            return None
        rows = re.findall(r"^(\w+) (\d+) (\d+) (\d+) *$", self._ask(settings, "--fit-print", "on"), re.MULTILINE)
        totals = Counter({name: sum(map(int, mibs)) * _MIB for name, *mibs in rows if name != "Host"})
        computing = Counter({row[0]: int(row[-1]) * _MIB for row in rows})
        return (+totals, computing) if +totals else None

    def fitted(self, settings: LlamaSettings) -> LlamaSettings | None:
        """The settings with what --fit would choose written out."""
        line = re.search(r"^-c \d+ -ngl .*", self._ask(settings), re.MULTILINE)
        if not line:
            return None
        words = shlex.split(line[0].replace("\\", "\\\\"))
        values = {_FITTED[flag]: value for flag, value in zip(words[::2], words[1::2], strict=False) if flag in _FITTED}
        chosen = {name: value for name, value in values.items() if value not in ("-1", "-2")}  # which mean all layers
        return replace(settings, fit="off", **chosen)  # type: ignore[arg-type]

    def _ask(self, settings: LlamaSettings, *arguments: str) -> str:
        start = start_of(self.command, settings, self.model_path)
        options = [option for option in start.options if option[0] in self.flags and _ABOUT_MEMORY.fullmatch(option[0])]
        words = [word for option in options for word in option]
        return _output(replace(start, program=self.program), *words, *arguments)


def _output(start: ServerStart, *arguments: str) -> str:
    """Nothing, if it is missing or fails: the formula then stands."""
    try:
        done = run(start, *arguments)
    except InputError:
        return ""
    return done.stdout if done.returncode == 0 else ""
