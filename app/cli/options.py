"""Arguments that several commands take."""

import math
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rigtune.engine.base.declarations import flag_of
from rigtune.engine.base.settings import DECLARATIONS, MAX_CONTEXT
from rigtune.engine.measuring.speeds import Workload

Command = TypeVar("Command", bound=Callable[..., Any])
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_MAX_PID = 2**22
_MAX_INTEGER = 2**62  # SQLite's integers have 64 bits


class Number(click.ParamType):
    """A number within limits. Click's own ranges would print them in the help, as `0<=x<=4611686018427387904`."""

    name = "n"

    def __init__(self, least: float, most: float = _MAX_INTEGER, whole: bool = True) -> None:
        self._least = least
        self._most = most
        self._kind = click.INT if whole else click.FLOAT

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = self._kind.convert(value, param, ctx)
        if number > self._most:
            self.fail(f"{value} is out of range: the most is {self._most}.", param, ctx)
        if number < self._least or math.isnan(number):
            self.fail(f"{value} is out of range: the least is {self._least}.", param, ctx)
        return number


# `main` has already chosen the output by this flag, so that usage errors are JSON too.
json_option = click.option("--json", is_flag=True, expose_value=False, help="Print events, a JSON object a line.")
model_argument = click.argument("model", required=False)
no_profile_option = click.option(
    "--no-profile", is_flag=True, help="Ignore the profile that tune saved for this model."
)
pid_option = click.option("--pid", type=Number(1, _MAX_PID), metavar="N", help="Include this running process.")
unlock_option = click.option(
    "--unlock", is_flag=True, help="Read counters, the BMC and other users' processes through a helper run as root."
)


class Duration(click.ParamType):
    """In seconds."""

    name = "time"

    def __init__(self, off: bool = False) -> None:
        self._may_be_off = off

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if self._may_be_off and value == "off":
            return 0.0
        match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(s|m|min|h|)", str(value).strip().lower())
        if not match or float(match[1]) == 0:
            self.fail(f"{value!r} is not a time such as 90s, 5m or 1h.", param, ctx)
        return float(match[1]) * _UNIT_SECONDS[match[2]]


def _as_folder(context: click.Context, parameter: click.Parameter, path: Path) -> Path:
    if path.is_dir():
        return path
    from rigtune.engine.telemetry.doctor.snapshot import unpack

    folder = Path(context.with_resource(tempfile.TemporaryDirectory(prefix="rigtune-")))
    unpack(path, folder)
    return folder


sysroot_option = click.option(
    "--sysroot",
    type=click.Path(exists=True, path_type=Path),
    default="/",
    callback=_as_folder,
    help="Read another machine: a folder with its sys/ and proc/, or a snapshot from doctor.",
)


def setting_options(*names: str) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for name in reversed(names):
            declared = DECLARATIONS[name]
            command = click.option(flag_of(name), metavar=declared.metavar, help=declared.help)(command)
        return command

    return decorate


def all_settings(command: Command) -> Command:
    profile = click.option(
        "--profile", type=click.Path(path_type=Path), help="Start from a profile; flags override it."
    )
    return profile(setting_options(*DECLARATIONS)(command))


def workload_options(fewest_tokens: int) -> Callable[[Command], Command]:
    def count(short: str, name: str, default: int, least: int, help: str) -> Callable[[Command], Command]:
        kind = Number(least, MAX_CONTEXT)
        return click.option(short, name, type=kind, default=default, show_default=True, help=help)

    prompt = count("-p", "--prompt-tokens", Workload().prompt_tokens, fewest_tokens, "Length of the prompt test.")
    decode = count("-n", "--decode-tokens", Workload().decode_tokens, fewest_tokens, "Length of the decode test.")
    depth = count("-d", "--depth", 0, 0, "Tokens already in the context when a test starts.")
    return lambda command: prompt(decode(depth(command)))


def server_options(command: Command) -> Command:
    url = click.option("--url", default="http://127.0.0.1:8080", show_default=True, help="The server's address.")
    key = click.option("--api-key", envvar="RIGTUNE_API_KEY", show_envvar=True, help="The server's key, if it has one.")
    return url(key(command))


def given(flags: dict[str, str | None]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
