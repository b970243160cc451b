"""A systemd unit for the user's own service manager."""

import re

from rigtune.engine.export.launch import comments, launch_of, refuse_unless
from rigtune.engine.tuning.profile import Profile

_PLAIN = r"[\w@+=:,./-]+"


def unit(profile: Profile) -> str:
    launch = launch_of(profile)
    notes = [*launch.remarks, f"Save as ~/.config/systemd/user/{launch.name}.service, and run:"]
    notes += [f"  systemctl --user enable --now {launch.name}", "CPU and node numbers are this machine's."]
    service = [f"Environment={_quoted(f'{name}={value}')}" for name, value in launch.environment.items()]
    if launch.directory:
        directory = refuse_unless(r"[^\x00-\x1f]*[^\s\\]", launch.directory, "systemd")
        service.append(f"WorkingDirectory={directory.replace('%', '%%')}")
    if launch.secrets:
        notes.append(f"Put the keys in ~/.config/{launch.name}.env, as NAME=value. It does not start without them.")
        service.append(f"EnvironmentFile=%h/.config/{launch.name}.env")
        service += [f"ExecStartPre=test -n ${{{variable}}}" for variable in dict.fromkeys(launch.secrets.values())]
    service += [f"ExecStartPre={_command(eviction)}" for eviction in launch.evictions()]
    secrets = "".join(f" {flag} ${{{variable}}}" for flag, variable in launch.secret_flags.items())
    service.append(f"ExecStart={_command([*launch.words, '--host', launch.host, '--port', str(launch.port)])}{secrets}")
    if launch.evicted:
        key = ' -H "Authorization: Bearer ${LLAMA_API_KEY}"' * ("LLAMA_API_KEY" in launch.secrets.values())
        service += [f"ExecStartPost=-{_command(launch.warm_up(launch.host, str(launch.port)))}{key}"]
        service += ["TimeoutStartSec=1h"]
    sections = {
        "Unit": [f"Description=Language model {launch.name}"],
        "Service": [*service, "Restart=on-failure"],
        "Install": ["WantedBy=default.target"],
    }
    return "\n".join([*comments(notes), *(f"\n[{name}]\n" + "\n".join(lines) for name, lines in sections.items()), ""])


def _command(words: list[str]) -> str:
    if not re.fullmatch(_PLAIN, words[0]):  # systemd refuses special characters in a program's path
        words = ["sh", "-c", 'exec "$@"', "sh", *words]
    return " ".join(word if re.fullmatch(_PLAIN, word) else _quoted(word).replace("$", "$$") for word in words)


def _quoted(text: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\x{ord(match[0]):02x}", text)
    return '"' + escaped.replace("%", "%%") + '"'
