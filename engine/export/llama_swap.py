"""A model's entry for llama-swap."""

import json
import shlex

from rigtune.engine.export.launch import comments, launch_of, refuse_unless
from rigtune.engine.export.shell import statements
from rigtune.engine.tuning.profile import Profile

_PORT, _HOST = "${PORT}", "127.0.0.1"
_LOAD_SECONDS = 1800


def config(profile: Profile) -> str:
    launch = launch_of(profile)
    # llama-swap would take ${ for one of its macros, and it works through a command line by line.
    for text in (*launch.words, *launch.environment.values(), launch.directory or ""):
        refuse_unless(r"(?!.*\$\{)[^\n\r]*", text, "llama-swap")
    command = f"{shlex.join(launch.words)} --host {_HOST} --port {_PORT}"
    entry = {"env": [f"{name}={value}" for name, value in launch.environment.items()]}
    if launch.evicted or launch.directory or launch.secrets:  # only a shell can do these
        lines = (line for line in statements(launch, _HOST, _PORT, " ") if not line.startswith(': "${'))
        body = " ".join(line if line.endswith("&") else f"{line};" for line in lines)
        command, entry = shlex.join(["sh", "-c", body.replace("${LLAMA_API_KEY%%,*}", "$LLAMA_API_KEY")]), {}
    notes = [*launch.remarks, "llama-swap chooses the address. CPU and node numbers are this machine's."]
    # A JSON string or list is also YAML.
    fields = [
        f"    {key}: {json.dumps(value, ensure_ascii=False)}"
        for key, value in {"cmd": command, **entry}.items()
        if value
    ]
    return "\n".join(
        [*comments(notes), f"healthCheckTimeout: {_LOAD_SECONDS}", "models:", f'  "{launch.name}":', *fields, ""]
    )
