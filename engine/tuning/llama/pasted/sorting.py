"""Sorts a command's options into the model, the address, secrets, the settings to tune, and those to keep."""

import re
import shlex

from rigtune.engine.base.errors import InputError
from rigtune.engine.machine.topology import Topology
from rigtune.engine.tuning.llama.build import Build, objection_to
from rigtune.engine.tuning.llama.command import LlamaCommand, Option
from rigtune.engine.tuning.llama.pasted.arguments import setting_of
from rigtune.engine.tuning.llama.pasted.downloads import DOWNLOAD_FLAGS
from rigtune.engine.tuning.llama.pasted.environment import PASSWORD_IN_URL
from rigtune.engine.tuning.llama.pasted.expansions import UNSET, known
from rigtune.engine.tuning.llama.settings import ALL_LAYERS, LlamaSettings

_SECRET_FLAGS = {
    "--api-key": "LLAMA_API_KEY",
    "--hf-token": "HF_TOKEN",
    "--connect-code": "LLAMA_CONNECT_CODE",
    "--mcp-servers-json": "LLAMA_MCP_SERVERS_JSON",
}
_OLD_LOAD_SWITCHES = {
    "--mmap": ("mmap", True),
    "--no-mmap": ("mmap", False),
    "--mlock": ("mlock", True),
    "--direct-io": ("dio", True),
    "--no-direct-io": ("dio", False),
}
_STATES = {"1": "on", "true": "on", "enabled": "on", "0": "off", "false": "off", "disabled": "off", "-1": "auto"}
_MAX_PORT = 65535


class Sorter:
    """Takes options in the order in which the server would read them, and fills in a command."""

    def __init__(self, command: LlamaCommand, build: Build, notes: list[str]) -> None:
        self.leaves_out_refused = False
        self.model: str | None = None
        self.downloads: dict[str, str] = {}
        self._command = command
        self._build = build
        self._notes = notes
        self._texts: dict[str, str] = {}  # by setting
        self._sources: dict[str, Option] = {}  # by setting, the option that gave it
        self._load_switches = {"mmap": True, "mlock": False, "dio": False}

    def add(self, option: Option) -> None:
        flag = option[0]
        if flag in _SECRET_FLAGS:
            if len(option) != 2:
                raise InputError(f"{flag} takes one value, and the command gives {len(option) - 1}. Correct it.")
            self._command.secrets[flag] = _SECRET_FLAGS[flag]
        elif flag == "--port":
            self._command.port = self._port(_only_value(option))
        elif flag == "--host":
            self._command.host = known(_only_value(option))
        elif flag == "--model":
            self.model = known(_only_value(option))
        elif flag in DOWNLOAD_FLAGS:
            self.downloads[flag] = known(_only_value(option))
        elif flag == "--cpu-moe":
            self._set("cpu_moe", str(ALL_LAYERS), _without_value(option))
        elif flag == "--no-flash-attn" and setting_of("--flash-attn", self._build):
            self._set("flash_attention", "off", _without_value(option))
        elif flag in _OLD_LOAD_SWITCHES and (flag in self._build.flags or not self._command.old_load_flags):
            self._add_load_switch(_without_value(option))
        elif flag == "--load-mode" and self._command.old_load_flags:
            self._notes.append("This build has no --load-mode, so its older flags stand for it.")
            self._set("load_mode", known(_only_value(option)), option)
        elif name := setting_of(flag, self._build):
            self._add_setting(name, option)
        elif any(map(PASSWORD_IN_URL.search, option[1:])):
            _only_value([flag, *("(hidden)" for _ in option[1:])])
            self._command.secrets[flag] = "LLAMA_" + flag.strip("-").upper().replace("-", "_")
        else:
            self._keep(list(map(known, option)))

    def settings(self, cpus: str | None, memory: str | None, topology: Topology) -> LlamaSettings:
        values: dict[str, object] = {"cpus": cpus, "memory": memory, **self._texts}
        for name, text in self._texts.items():
            if name in ("threads", "batch_threads") and re.fullmatch(r"0|-\d+", text):  # which means every CPU
                values[name] = sum(len(core.cpus) for core in topology.cores)
            elif name == "gpu_layers" and text in ("all", "-2"):
                values[name] = ALL_LAYERS
            elif name == "gpu_layers" and text in ("auto", "-1"):
                values[name] = None
            elif name in ("flash_attention", "fit"):
                values[name] = _STATES.get(text, text)
        try:
            return LlamaSettings(**values)  # type: ignore[arg-type]
        except InputError as error:
            raise InputError(f"In the pasted command: {error}") from error

    def _add_setting(self, name: str, option: Option) -> None:
        if name in ("flash_attention", "fit") and len(option) == 1:
            if option[0] not in self._command.bare_flags:
                self._notes.append(f"{option[0]} takes a value in this build, and is read as {option[0]} on.")
            self._set(name, "on", option)
        else:
            self._set(name, known(_only_value(option)), option)

    def _add_load_switch(self, option: Option) -> None:
        switch, state = _OLD_LOAD_SWITCHES[option[0]]
        switches = self._load_switches
        switches[switch] = state
        if switches["dio"] and switches["mlock"]:
            self._notes.append("--mlock is not kept: no load mode has both it and --direct-io.")
        if switches["dio"]:
            mode = "dio"
        elif switches["mlock"]:
            mode = "mmap+mlock" if switches["mmap"] else "mlock"
        else:
            mode = "mmap" if switches["mmap"] else "none"
        if option[0] not in self._build.flags:
            self._notes.append(f"This build has no {option[0]}, so it gets --load-mode {mode}.")
        if self._sources.get("load_mode", [""])[0] in _OLD_LOAD_SWITCHES:  # they add up to one mode
            del self._sources["load_mode"]
        self._set("load_mode", mode, option)

    def _set(self, name: str, text: str, option: Option) -> None:
        positions = self._command.positions
        earlier = self._sources.get(name)
        if earlier and name == "cpu_moe":  # each adds rules, and none replaces another
            self._keep_in_place_of(name, earlier)
        elif earlier and self._texts[name] != text:
            self._notes.append(f"{shlex.join(earlier)} is overruled by the later {shlex.join(option)}.")
        positions.pop(name, None)
        positions[name] = len(self._command.options)
        self._texts[name] = text
        self._sources[name] = option

    def _keep_in_place_of(self, name: str, option: Option) -> None:
        positions = self._command.positions
        self._command.options.insert(positions[name], option)
        names = list(positions)
        for later in names[names.index(name) + 1 :]:
            positions[later] += 1

    def _keep(self, option: Option) -> None:
        """The build itself is asked about whatever its --help does not vouch for."""
        flag = self._build.flags.get(option[0])
        if flag and "can download weights" in flag.help:
            raise InputError(
                f"{option[0]} would fetch a model, and sets flags that the build does not list. "
                "Paste -hf or -m and the flags that you want in its place."
            )
        if flag and flag.takes_value and len(option) == 1:
            raise InputError(f"The command gives {option[0]} no value. Correct it.")
        if not flag or flag.is_removed or len(option) > (2 if flag.takes_value else 1):
            words = shlex.join(option)[:120] if flag else option[0]
            if objection := objection_to(option, self._command):
                if self.leaves_out_refused:
                    self._notes.append(f"This llama-server refuses {words} ({objection}), so it runs without.")
                    return
                raise InputError(f"This llama-server refuses {words} ({objection}). Correct it, or leave it out.")
            if not flag or flag.is_removed:
                self._notes.append(f"This build's --help does not offer {option[0]}. It takes it, so it is kept.")
        self._command.options.append(option)

    def _port(self, text: str) -> int:
        if UNSET in text:  # as in a command from llama-swap, which fills it in
            self._notes.append(f"The port has no value here, so launchers use {self._build.default_port}.")
            return self._build.default_port
        if not (re.fullmatch(r"[0-9]{1,5}", text) and int(text) <= _MAX_PORT):
            raise InputError(f"The command's port {text[:40]!r} is not a number up to {_MAX_PORT}. Correct it.")
        return int(text)


def _only_value(option: Option) -> str:
    if len(option) == 1:
        raise InputError(f"The command gives {option[0]} no value. Correct it.")
    _refuse_strays(option, option[2:])
    return option[1]


def _without_value(option: Option) -> Option:
    _refuse_strays(option, option[1:])
    return option


def _refuse_strays(option: Option, strays: list[str]) -> None:
    if strays:
        words = " ".join(strays).replace(UNSET, "")[:80]
        raise InputError(
            f"After {option[0]}, the command has {words!r} where a flag should be. Put a value with spaces in quotes."
        )
