"""A shell script, and the statements that other launchers share with it."""

import re
import shlex

from rigtune.engine.export.launch import Launch, comments, launch_of
from rigtune.engine.tuning.llama.start import ServerStart, matches_any
from rigtune.engine.tuning.store.profile import Profile

# Stand for the shell's variables of these names, whose values a job learns as it runs. No path or name can hold them.
NODE = "\0node"
PORT = "\0port"
KEY_FILE = "\0key_file"
CONTINUED = " \\\n  "
CURL = "curl -s -k -g --noproxy '*' -o /dev/null"  # -k, since a certificate is not made out to this address
CLEARING_REMARK = "The loop removes inherited variables that would make it another server than the one measured."
_WARM_UP_REQUEST = '{"prompt":"Once","n_predict":128,"ignore_eos":true}'


def script(profile: Profile) -> str:
    launch = launch_of(profile)
    notes = [*launch.remarks, "Further arguments go to the server. CPU and node numbers are this machine's."]
    if launch.start.cleared:
        notes.append(CLEARING_REMARK)
    port = str(launch.port)
    lines = ["#!/bin/sh", *comments(notes), "set -eu", *key_checks(launch), *preparation(launch, launch.host, port)]
    return "\n".join([*lines, f'exec {invocation(launch, launch.host, port, CONTINUED)} "$@"', ""])


def command_line(profile: Profile) -> str:
    """The server's own command, on one line."""
    launch = launch_of(profile)
    parts = []
    if launch.start.directory:
        parts.append(f"cd {shlex.quote(launch.start.directory)} &&")
    parts += [f"{name}={shlex.quote(value)}" for name, value in launch.start.environment.items()]
    return " ".join([*parts, invocation(launch, launch.host, str(launch.port))])


def key_checks(launch: Launch) -> list[str]:
    """Without its key, a server would start open to everyone."""
    return [f': "${{{variable}:?must be set}}"' for variable in launch.secret_variables]


def preparation(launch: Launch, host: str, port: str) -> list[str]:
    """All that comes before the server itself."""
    start = launch.start
    lines = []
    if start.cleared:
        lines += clearing(start)
    if start.directory:
        lines.append(f"cd {shlex.quote(start.directory)}")
    lines += [f"export {name}={shlex.quote(value)}" for name, value in start.environment.items()]
    if start.locks_memory:
        lines.append('ulimit -S -l "$(ulimit -H -l)"')
    lines += map(shlex.join, launch.evictions())
    if launch.evicted:
        # The warm-up would wait an hour for a server that has failed, so it ends with this process.
        lines.append(f"{warm_up(launch, host, port, 'setpriv --pdeathsig TERM ')} &")
    return lines


def clearing(start: ServerStart) -> list[str]:
    """`ServerStart.environment_over`, in a shell's words."""
    spared = [name for name in (*start.spared, *start.environment) if matches_any(name, start.cleared)]
    patterns = [pattern for pattern in start.cleared if "*" in pattern]
    cases = f"{'|'.join(spared)}) ;; " if spared else ""
    cases += f'{"|".join(patterns)}) unset "$variable" ;;'
    loop = f'for variable in $(env | grep -aEo "^[A-Za-z_][A-Za-z0-9_]*"); do case $variable in {cases} esac; done'
    return [loop, *(f"unset {name}" for name in start.cleared if name not in (*patterns, *spared))]


def warm_up(launch: Launch, host: str, port: str, prefix: str = "") -> str:
    """Decoding first makes each thread bring in the pages that it will read. curl waits for the server."""
    request = quoted(["-d", _WARM_UP_REQUEST, f"{launch.url(host, port)}/completion"])
    curl = f"{prefix}{CURL} -f --retry 3600 --retry-delay 1 --retry-connrefused {request}"
    if key_file := launch.start.value_of("--api-key-file"):
        key = f"grep -m 1 '^[^#]' {quoted([key_file])}"
    elif "LLAMA_API_KEY" in launch.secret_variables:
        key = "printenv LLAMA_API_KEY | cut -d , -f 1"
    else:
        return curl
    return f"{key} | sed 's/^/Authorization: Bearer /' | {curl} -H @-"  # other users can read arguments


def invocation(launch: Launch, host: str, port: str, separator: str = " ") -> str:
    parts = [quoted(launch.start.head), *map(quoted, launch.start.options), quoted(["--host", host, "--port", port])]
    parts += [f'{flag} "${variable}"' for flag, variable in launch.secret_flags.items()]
    return separator.join(parts)


def quoted(words: list[str]) -> str:
    def one(word: str) -> str:
        pieces = [piece for piece in re.split(f"({NODE}|{PORT}|{KEY_FILE})", word) if piece] or [""]
        return "".join(f'"${piece[1:]}"' if piece in (NODE, PORT, KEY_FILE) else shlex.quote(piece) for piece in pieces)

    return " ".join(map(one, words))
