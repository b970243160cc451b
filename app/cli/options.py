"""Arguments that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rigtune.engine.runtime.figures import Workload
from rigtune.engine.settings import DECLARATIONS, MAX_CONTEXT, flag_of

Command = TypeVar("Command", bound=Callable[..., Any])

# `main` has already chosen the output by this flag, so that usage errors are JSON too.
json_option = click.option("--json", is_flag=True, expose_value=False, help="Print events, a JSON object a line.")
model_argument = click.argument("model", required=False)
sysroot_option = click.option(
    "--sysroot",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/",
    help="Read another machine's sys/ and proc/ from this folder.",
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
        kind = click.IntRange(least, MAX_CONTEXT)
        return click.option(short, name, type=kind, default=default, show_default=True, metavar="N", help=help)

    prompt = count("-p", "--prompt-tokens", Workload().prompt_tokens, fewest_tokens, "Length of the prompt test.")
    decode = count("-n", "--decode-tokens", Workload().decode_tokens, fewest_tokens, "Length of the decode test.")
    depth = count("-d", "--depth", 0, 0, "Tokens already in the context when a test starts.")
    return lambda command: prompt(decode(depth(command)))


def given(flags: dict[str, str | None]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
