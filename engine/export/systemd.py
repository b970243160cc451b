"""A systemd unit for the user's own service manager."""

import re

from rigtune.engine.export import shell
from rigtune.engine.export.launch import Launch, comments, launch_of, refuse_unless
from rigtune.engine.tuning.store.profile import Profile

_PLAIN = re.compile(r"[\w@+=:,./-]+")


def unit(profile: Profile) -> str:
    launch = launch_of(profile)
    sections = {
        "Unit": [f"Description=Language model {launch.name}"],
        "Service": _service(launch),
        "Install": ["WantedBy=default.target"],
    }
    lines = comments(_notes(launch))
    for name, entries in sections.items():
        lines += ["", f"[{name}]", *entries]
    return "\n".join([*lines, ""])


def _notes(launch: Launch) -> list[str]:
    notes = [
        *launch.remarks,
        f"Save as ~/.config/systemd/user/{launch.name}.service, and run:",
        f"  systemctl --user enable --now {launch.name}",
        "  loginctl enable-linger",
        "Without lingering, it starts only when you log in, and stops when you log out.",
        "CPU and node numbers are this machine's.",
    ]
    if launch.secrets:
        notes.append(f"Put the keys in ~/.config/{launch.name}.env, as NAME=value. It does not start without them.")
    if launch.start.locks_memory:
        notes.append("It locks the model in memory, as far as LimitMEMLOCK of the system's user@.service allows.")
    if launch.start.cleared:
        notes.append(shell.CLEARING_REMARK)
    return notes


def _service(launch: Launch) -> list[str]:
    start = launch.start
    port = str(launch.port)
    lines = [f"Environment={_quoted(f'{name}={value}')}" for name, value in start.environment.items()]
    if start.directory:
        directory = refuse_unless(r"[^\x00-\x1f]*[^\s\\]", start.directory, "systemd")
        lines.append(f"WorkingDirectory={directory.replace('%', '%%')}")
    if launch.secrets:
        lines.append(f"EnvironmentFile=%h/.config/{launch.name}.env")
        lines += [f"ExecStartPre=test -n ${{{variable}}}" for variable in launch.secret_variables]
    lines += [f"ExecStartPre={_command(eviction)}" for eviction in launch.evictions()]
    words = [*start.words, "--host", launch.host, "--port", port]
    if start.cleared:  # UnsetEnvironment takes no patterns
        words = ["sh", "-c", "; ".join([*shell.clearing(start), 'exec "$@"']), "sh", *words]
    secrets = "".join(f" {flag} ${{{variable}}}" for flag, variable in launch.secret_flags.items())
    lines.append(f"ExecStart={_command(words)}{secrets}")
    if launch.evicted:
        lines.append(f"ExecStartPost=-{_command(['sh', '-c', shell.warm_up(launch, launch.host, port)])}")
        lines.append("TimeoutStartSec=1h")
    return [*lines, "LimitMEMLOCK=infinity", "Restart=on-failure"]


def _command(words: list[str]) -> str:
    if not _PLAIN.fullmatch(words[0]):  # systemd refuses special characters in a program's path
        words = ["sh", "-c", 'exec "$@"', "sh", *words]
    return " ".join(word if _PLAIN.fullmatch(word) else _quoted(word).replace("$", "$$") for word in words)


def _quoted(text: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", text).replace("%", "%%")
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda match: f"\\x{ord(match[0]):02x}", escaped) + '"'
