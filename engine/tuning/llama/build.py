"""Finds a llama-server, and asks it what it can do. Flags change often, so none is assumed."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.errors import InputError

PROGRAM = "llama-server"
_PROBE_SECONDS = 60  # a GPU build starts its driver first
_USUAL_FOLDERS = ("~/llama.cpp", "~/ik_llama.cpp", "~/src/llama.cpp", "/opt/llama.cpp")
_FLAG_LINE = re.compile(r"^ {0,10}(-[\w.-]+(?:(?:, *| or )-[\w.-]+)*),?( [^\s-]\S*)?", re.MULTILINE)
_DEVICE_LINE = re.compile(r"^\s*(\w+): (.+) \((\d+) MiB, (\d+) MiB free\)", re.MULTILINE)


@dataclass(frozen=True)
class Flag:
    name: str  # its last spelling, which is the long one
    takes_value: bool


@dataclass(frozen=True)
class Device:
    name: str
    free_bytes: int


@dataclass(frozen=True)
class Build:
    program: str
    version: str
    flags: dict[str, Flag]  # by each spelling
    default_port: int
    devices: list[Device]


def find_program(folder: Path | None) -> str:
    if folder and folder.is_file():
        return str(folder.absolute())
    tops = [folder] if folder else [Path(name).expanduser() for name in _USUAL_FOLDERS]
    folders = [str(top.absolute() / inner) for top in tops for inner in ("", "bin", "build/bin")]
    if found := shutil.which(PROGRAM, path=os.pathsep.join(folders if folder else [*os.get_exec_path(), *folders])):
        return str(Path(found).absolute())
    where = f"under {folder}" if folder else "on the PATH"
    raise InputError(f"There is no {PROGRAM} {where}. Give --llama-dir the folder that holds it.")


def parse_flags(help_text: str) -> dict[str, Flag]:
    flags = {}
    for names, value in _FLAG_LINE.findall(help_text):
        spellings = re.findall(r"(?<![\w.-])-[\w.-]+", names)
        for index, spelling in enumerate(spellings):  # a line may hold a flag and its opposite
            flags[spelling] = Flag(next((s for s in spellings[index:] if s.startswith("--")), spelling), bool(value))
    return flags


def probe(program: str, environment: dict[str, str], device_options: list[str]) -> Build:
    def output(*arguments: str) -> str:
        try:
            return subprocess.run(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                env=os.environ | environment,
                timeout=_PROBE_SECONDS,
            ).stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(
                f"Cannot run {program}: {getattr(error, 'strerror', 'it hung')}. Check that file."
            ) from error

    help_text = output("--help")
    flags = parse_flags(help_text)
    if not {"--port", "--model", "--threads"} <= flags.keys():
        last_words = help_text.strip().rpartition("\n")[2][:200] or "nothing"
        raise InputError(f"{program} is no working {PROGRAM}: its --help says {last_words}. Check the build.")
    version = re.search(r"^version: (.+)", output("--version"), re.MULTILINE)
    port = re.search(r"--port.*?default: (\d+)", help_text)
    listed = _DEVICE_LINE.findall(output("--list-devices")) if "--list-devices" in flags else []
    devices = {name: Device(label, int(free) * 2**20) for name, label, total, free in listed if int(total)}
    chosen = [devices[name] for name in (device_options or devices) if name in devices and name not in ("BLAS", "CPU")]
    return Build(program, version[1] if version else "unknown", flags, int(port[1]) if port else 8080, chosen)
