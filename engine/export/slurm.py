"""SLURM jobs: one that tunes inside its allocation, and one that serves with the result."""

import math
import secrets
import shlex
import sys
from dataclasses import replace

import msgspec

from rigtune.engine.errors import InputError
from rigtune.engine.export.launch import comments, launch_of, own_program, refuse_unless
from rigtune.engine.export.shell import NODE, PORT, statements
from rigtune.engine.idlist import parse_ids
from rigtune.engine.machine.allocation import Allocation
from rigtune.engine.settings import CORE_SETS
from rigtune.engine.tuning.profile import Profile

_FREE_PORT = "import socket; print(socket.create_server(('', 0)).getsockname()[1])"
_NEW_KEY = "import secrets; print(secrets.token_urlsafe(24))"
_OVERRUN, _START_SECONDS, _WARNING_SECONDS = 1.1, 180, 90  # SLURM may send its warning a minute early


def tuning_job(
    arguments: list[str], pasted: str | None, allocation: Allocation, more: list[str], budget_seconds: float
) -> str:
    """A warning before the time limit makes the tuner write what it has."""
    minutes = math.ceil((_OVERRUN * budget_seconds + _START_SECONDS + _WARNING_SECONDS + 60) / 60)
    requests = [f"--time={minutes}", f"--signal=B:TERM@{_WARNING_SECONDS}", *(f"--{x.lstrip('-')}" for x in more)]
    notes = ["Tunes inside its allocation. Afterwards: rigtune history --import rigtune-JOB.toml"]
    command = [*own_program(), "tune", f"--budget={budget_seconds:.0f}s"]
    line = f'exec {shlex.join(command)} --out "rigtune-$SLURM_JOB_ID.toml" {shlex.join(arguments)}'
    if pasted:  # by standard input, since other users of the node can read arguments
        end = f"END_{secrets.token_hex(4)}"
        line += f" <<'{end}'\n{pasted.rstrip()}\n{end}"
    return "\n".join([*_opening("rigtune-tune", allocation, requests, notes), "export HF_HUB_OFFLINE=1", line, ""])


def serving_job(profile: Profile) -> str:
    allocation = (profile.machine and profile.machine.allocation) or Allocation()
    settings, lines, pick = profile.settings, list[str](), list[str]()
    whole_node = allocation.cpus is None
    if profile.backend == "embedded":
        cores = settings.cores if settings.cores in CORE_SETS else "physical"
        settings = replace(settings, cores=cores, nodes=settings.nodes if whole_node else None)
        gpus, key = int(settings.expert_cache != "off" and settings.gpus != "none"), "RIGTUNE_API_KEY"
    else:
        nodes = (settings.memory or "").partition(":")[2]
        if settings.cpus:
            pick = ["--pick", str(len(parse_ids(settings.cpus))), *(["--nodes", nodes] if nodes and whole_node else [])]
        settings = replace(settings, cpus=None, memory=settings.memory if whole_node or not nodes else "local")
        gpus, key = bool(settings.gpu_layers) * ((settings.tensor_split or "").count(",") + 1), "LLAMA_API_KEY"
    launch = launch_of(msgspec.structs.replace(profile, settings=settings))
    others = {name: variable for name, variable in launch.secrets.items() if variable != key}
    if pick:
        lines += [f"cpus=$({shlex.join([*own_program(), 'topology', *pick])})", 'taskset -pc "$cpus" $$ > /dev/null']
    python, login = shlex.quote(sys.executable), refuse_unless(r"[\w.-]+", allocation.login_host or "LOGIN", "sbatch")
    lines += [
        f"port=$({python} -c {shlex.quote(_FREE_PORT)})",
        f"{key}=$({python} -c {shlex.quote(_NEW_KEY)})",
        f"export {key}",
        'node=$(hostname) key_file="$PWD/rigtune-$SLURM_JOB_ID.key"',
        f'(umask 077 && set -C && echo "${key}" > "$key_file")',
        f"login=${{LOGIN_HOST:-${{SLURM_SUBMIT_HOST:-{login}}}}}",
        'echo "On your own machine, run: ssh -N -L 8080:$node:$port $(id -un)@$login"',
        'echo "Then use http://127.0.0.1:8080/v1, with the key in $key_file"',
    ]
    notes = [*launch.remarks, "It asks for the tuned shape, and chooses its CPUs, port and key when it starts."]
    notes += ["It cannot know your time limit. Set LOGIN_HOST if the submitting host has another name from outside."]
    notes += ["Node numbers cannot be kept in a part of a node, so its speed may differ."] * (
        not whole_node and bool(getattr(profile.settings, "nodes", None) or getattr(profile.settings, "memory", None))
    )
    opening = _opening(launch.name, msgspec.structs.replace(allocation, gpus=allocation.gpus or gpus), [], notes)
    serving = statements(replace(launch, secrets=others | {key: key}), NODE, PORT)[1:]
    return "\n".join([*opening, *lines, *serving, ""])


def _opening(name: str, allocation: Allocation, more: list[str], notes: list[str]) -> list[str]:
    named = {field: getattr(allocation, field) for field in ("partition", "account", "reservation")}
    sized = any(request.startswith(("--cpus-per-task", "--exclusive")) for request in more)
    requests = [f"--job-name={name}", "--nodes=1", "--ntasks=1"]
    if allocation.cpus:
        requests += [f"--cpus-per-task={allocation.cpus}"]
        requests += [f"--mem={allocation.memory_mib}M"] * bool(allocation.memory_mib)
    elif not sized:
        requests += ["--exclusive", "--mem=0"]
    requests += [f"--gpus-per-node={allocation.gpus}"] * bool(allocation.gpus)
    requests += [f"--{field}={value}" for field, value in named.items() if value] + more
    for request in requests:
        if not request.isprintable() or set(request) & set(" \"'#\\"):
            raise InputError(f"An #SBATCH line cannot hold {request[:80]!r}. Correct it.")
    modules = [f"module load {shlex.quote(module)}" for module in allocation.modules]
    shell = "#!/bin/bash -l" if modules else "#!/bin/sh"  # `module` is a function of login shells
    return [shell, *(f"#SBATCH {request}" for request in requests), *comments(notes), "set -e", *modules, "set -u"]
