"""A model's entry for llama-swap."""

import math
import shlex
from dataclasses import replace

import yaml

from rigtune.engine.export import shell
from rigtune.engine.export.launch import Launch, comments, launch_of, refuse_unless
from rigtune.engine.tuning.store.profile import Profile

_HOST = "127.0.0.1"
_PORT = "${PORT}"
_LOAD_SECONDS = 1800


def config(profile: Profile) -> str:
    launch = launch_of(profile)
    notes = [*launch.remarks, "llama-swap chooses the address. CPU and node numbers are this machine's."]
    if profile.backend == "embedded":  # llama-swap passes on the host name that its client used
        launch = replace(launch, start=replace(launch.start, options=[*launch.start.options, ["--behind-proxy"]]))
    else:
        notes.append(shell.CLEARING_REMARK)
    start = launch.start
    # llama-swap would take ${ for one of its macros, and it works through a command line by line.
    for text in (*start.words, *start.environment.values(), start.directory or ""):
        refuse_unless(r"(?!.*\$\{)[^\n\r]*", text, "llama-swap")

    entry: dict[str, object] = {"cmd": _command(launch), "proxy": launch.url(_HOST, _PORT)}
    if start.environment:
        entry["env"] = [f"{name}={value}" for name, value in start.environment.items()]
    document = {"healthCheckTimeout": _LOAD_SECONDS, "models": {launch.name: entry}}
    heading = "\n".join(comments(notes)).replace("${", "$ {")  # macros are looked for in comments too
    return f"{heading}\n{yaml.safe_dump(document, sort_keys=False, width=math.inf)}"


def _command(launch: Launch) -> str:
    """A shell does what llama-swap cannot, and then becomes the server, whose words follow as its arguments."""
    server = f"{shlex.join(launch.start.words)} --host {_HOST} --port {_PORT}"
    already_set = list(launch.start.environment)  # by `env`
    bare = replace(launch.start, environment={}, spared=[*launch.start.spared, *already_set])
    statements = shell.preparation(replace(launch, start=bare), _HOST, _PORT)
    if not statements:
        return server
    key_checks = [f'test -n "${variable}"' for variable in launch.secret_variables]
    secrets = "".join(f' {flag} "${variable}"' for flag, variable in launch.secret_flags.items())
    body = " ".join(line if line.endswith("&") else f"{line};" for line in ["set -eu", *key_checks, *statements])
    return shlex.join(["sh", "-c", f'{body} exec "$@"{secrets}', "sh"]) + f" {server}"
