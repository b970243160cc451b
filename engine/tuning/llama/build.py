"""Finds a llama-server, and asks it what it can do. Flags change often, so none is assumed."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.tuning.llama import devices
from rigtune.engine.tuning.llama.command import LlamaCommand, Option
from rigtune.engine.tuning.llama.devices import Device
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.llama.start import ServerStart, start_of

PROGRAM = "llama-server"
_PROBE_SECONDS = 60  # a GPU build starts its driver first
_USUAL_FOLDERS = ("~/llama.cpp", "~/ik_llama.cpp", "~/src/llama.cpp", "/opt/llama.cpp")
_FLAG_LINE = re.compile(r"^ {0,10}(-[\w.-]+(?:(?:, *| or )-[\w.-]+)*),?( [^\s-]\S*)?", re.MULTILINE)


@dataclass(frozen=True)
class Flag:
    name: str  # the long spelling
    takes_value: bool
    first_spelling: str  # by which a router sorts the options of a preset
    opposite: str | None  # --no-mmap for --mmap, and the reverse
    variable: str | None  # that stands for it
    is_removed: bool  # it is listed only to say so
    help: str  # with the values that it takes


@dataclass(frozen=True)
class Build:
    program: str
    version: str
    flags: dict[str, Flag]  # by each spelling
    default_port: int
    devices: list[Device]  # the GPUs that the command may use
    reads_config: bool  # llama.cpp/config.ini
    listed_devices: list[Device] = field(default_factory=list)  # those that it takes without --device, in order

    @property
    def is_ik(self) -> bool:
        return "--run-time-repack" in self.flags

    @property
    def knows_its_devices(self) -> bool:
        """Whether an empty list of devices means that it has none."""
        return bool(self.devices) or "--list-devices" in self.flags or "--gpu-layers" not in self.flags

    def adapt(self, command: LlamaCommand) -> None:
        """Have the command write its settings as this build spells them."""
        command.build = self.version
        command.fork = "ik" if self.is_ik else None
        command.old_load_flags = "--load-mode" not in self.flags
        switches = [flag for flag in ("--flash-attn", "--fit") if flag in self.flags]
        command.bare_flags = [flag for flag in switches if not self.flags[flag].takes_value]


def find_program(folder: Path | None, names: tuple[str, ...] = (PROGRAM,)) -> str:
    if folder and folder.is_file():
        return str(folder.absolute())
    tops = [folder] if folder else [Path(name).expanduser() for name in _USUAL_FOLDERS]
    folders = [str(top.absolute() / inner) for top in tops for inner in ("", "bin", "build/bin")]
    if not folder:
        folders = [*os.get_exec_path(), *folders]
    for name in names:
        if found := shutil.which(name, path=os.pathsep.join(folders)):
            return str(Path(found).absolute())
    where = f"under {folder}" if folder else "on the PATH"
    raise InputError(f"There is no {names[-1]} {where}. Give --llama-dir the folder that holds it.")


def parse_flags(help_text: str) -> dict[str, Flag]:
    flags = {}
    lines = list(_FLAG_LINE.finditer(help_text))
    ends = [*(line.start() for line in lines[1:]), len(help_text)]
    for line, end in zip(lines, ends, strict=False):
        description = help_text[line.end() : end]
        variable = re.search(r"\(env: (\w+)\)", description)
        spellings = re.findall(r"(?<![\w.-])-[\w.-]+", line[1])
        long_spellings = [spelling for spelling in spellings if spelling.startswith("--")]
        for index, spelling in enumerate(spellings):  # a line may hold a flag and its opposite
            name = next((later for later in spellings[index:] if later.startswith("--")), spelling)
            opposites = (other for other in long_spellings if other.startswith("--no-") != name.startswith("--no-"))
            flags[spelling] = Flag(
                name=name,
                takes_value=bool(line[2]),
                first_spelling=spellings[0],
                opposite=next(opposites, None),
                variable=variable[1] if variable else None,
                is_removed="has been removed" in description,
                help=" ".join(f"{line[2] or ''} {description}".split()),
            )
    return flags


def probe(command: LlamaCommand) -> Build:
    start = start_of(command, LlamaSettings(), "")
    _check_prefix(start)
    help_text = run(start, "--help").stdout
    flags = parse_flags(help_text)
    if not {"--port", "--model", "--threads"} <= flags.keys():
        last_words = help_text.strip().rpartition("\n")[2][:200] or "nothing"
        raise InputError(f"{command.program} is no working {PROGRAM}: its --help says {last_words}. Check the build.")
    port = re.search(r"--port.*?default: (\d+)", help_text)
    version, reads_config = _introduction(start)
    listed = _devices(start, flags)
    return Build(
        program=command.program,
        version=version,
        flags=flags,
        default_port=int(port[1]) if port else 8080,
        devices=devices.chosen(listed, command.value_of("--device")),
        reads_config=reads_config,
        listed_devices=listed,
    )


def objection_to(option: Option, command: LlamaCommand) -> str | None:
    """What the build says against an option. ik_llama.cpp takes many that its --help leaves out."""
    # It reads arguments in order and ends at --version. The option may take the first of those as its value.
    done = run(start_of(command, LlamaSettings(), ""), *option, "--version", "--version")
    if done.returncode == 0:
        return None
    lines = done.stdout.strip().splitlines() or [f"status {done.returncode}"]
    return next((line for line in lines if "error" in line), lines[0])[:200].rstrip(".")


def _introduction(start: ServerStart) -> tuple[str, bool]:
    """Return its version, and whether it reads a config.ini, which it shows by naming one that is not well formed."""
    version = re.search(r"^version: (.+)", run(start, "--version").stdout, re.MULTILINE)
    with tempfile.TemporaryDirectory(prefix="rigtune-") as folder:
        config = Path(folder, "llama.cpp", "config.ini")
        config.parent.mkdir()
        config.write_text("[", encoding="utf-8")
        baited = replace(start, environment=start.environment | {"XDG_CONFIG_HOME": folder})
        reads_config = str(config) in run(baited, "--version").stdout
    return version[1] if version else "unknown", reads_config


def _devices(start: ServerStart, flags: dict[str, Flag]) -> list[Device]:
    remote = [word for option in start.options if option[0] == "--rpc" for word in option]
    if "--list-devices" in flags:
        return devices.in_listing(run(start, *remote, "--list-devices").stdout)
    if "--gpu-layers" not in flags:  # ik_llama.cpp lists it only when it was built for a GPU
        return []
    if "--dry-run" in flags:  # it names its devices before it opens the model, and then finds that there is none
        log = run(start, *remote, "--dry-run", "--model", os.devnull, "--host", "127.0.0.1", "--port", "0").stdout
        if found := devices.in_log(log):
            return found
    return devices.from_driver(start.environment_over(os.environ).get("CUDA_VISIBLE_DEVICES"))


def _check_prefix(start: ServerStart) -> None:
    if not start.prefix:
        return
    done = run(replace(start, program=[*start.prefix, "true"]))
    # nice only warns of a priority that it may not set. chrt -v says what it did, which is no complaint.
    complaints = [line for line in done.stdout.splitlines() if not line.startswith("pid ")]
    if done.returncode or complaints:
        cause = complaints[0][:200] if complaints else f"status {done.returncode}"
        raise InputError(f"`{shlex.join(start.prefix)}` is not permitted here ({cause}). Paste the command without it.")


def run(start: ServerStart, *arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [*start.program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            cwd=start.directory,
            env=start.environment_over(os.environ),
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise InputError(f"Cannot run {start.program[0]}: it hung. Check that file.") from error
    except OSError as error:
        place = f" in {start.directory}" if error.filename == start.directory else ""
        raise InputError(f"Cannot run {start.program[0]}{place}: {error.strerror}. Check that path.") from error
