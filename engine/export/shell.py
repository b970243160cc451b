"""A shell script, and the statements that other launchers share with it."""

import re
import shlex

from rigtune.engine.export.launch import Launch, comments, launch_of
from rigtune.engine.tuning.profile import Profile

NODE, PORT = "\0node", "\0port"  # no path or name can hold these


def script(profile: Profile) -> str:
    launch = launch_of(profile)
    notes = [*launch.remarks, "Further arguments go to the server. CPU and node numbers are this machine's."]
    return "\n".join(["#!/bin/sh", *comments(notes), *statements(launch, launch.host, str(launch.port)), ""])


def command_line(profile: Profile) -> str:
    """The server's own command, on one line."""
    launch = launch_of(profile)
    variables = [f"{name}={shlex.quote(value)}" for name, value in launch.environment.items()]
    started = statements(launch, launch.host, str(launch.port), " ")[-1].removeprefix("exec ").removesuffix(' "$@"')
    return " ".join([*([f"cd {shlex.quote(launch.directory)} &&"] if launch.directory else []), *variables, started])


def statements(launch: Launch, host: str, port: str, line_break: str = " \\\n  ") -> list[str]:
    lines = ["set -eu"]
    # Without its key, a server would start open to everyone.
    lines += [f': "${{{variable}:?must be set}}"' for variable in dict.fromkeys(launch.secrets.values())]
    lines += [f"cd {shlex.quote(launch.directory)}"] if launch.directory else []
    lines += [f"export {name}={shlex.quote(value)}" for name, value in launch.environment.items()]
    lines += map(shlex.join, launch.evictions())
    if launch.evicted:
        key = ' -H "Authorization: Bearer ${LLAMA_API_KEY%%,*}"' * ("LLAMA_API_KEY" in launch.secrets.values())
        # The warm-up would wait an hour for a server that has failed, so it ends with this process.
        lines.append(f"setpriv --pdeathsig TERM {_with_address(launch.warm_up(host, port))}{key} &")
    parts = [
        shlex.join(launch.start),
        *map(shlex.join, launch.options),
        _with_address(["--host", host, "--port", port]),
    ]
    parts += [f'{flag} "${variable}"' for flag, variable in launch.secret_flags.items()]
    return [*lines, "exec " + line_break.join([*parts, '"$@"'])]


def _with_address(words: list[str]) -> str:
    """A job knows its address only once it runs, as the variables `node` and `port`."""
    pieces = (filter(None, re.split(f"({NODE}|{PORT})", word)) for word in words)
    return " ".join("".join(f'"${p[1:]}"' if p in (NODE, PORT) else shlex.quote(p) for p in word) for word in pieces)
