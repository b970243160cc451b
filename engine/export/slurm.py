"""SLURM jobs: one that tunes inside its allocation, and one that serves with the result."""

import math
import secrets
import shlex
import sys
from dataclasses import replace

import msgspec

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.base.settings import CORE_SETS
from rigtune.engine.export import shell, slurm_gpus
from rigtune.engine.export.launch import Launch, comments, launch_of, own_program, refuse_unless
from rigtune.engine.export.shell import KEY_FILE, NODE, PORT
from rigtune.engine.machine.allocation import VISIBLE_GPU_VARIABLES, Allocation
from rigtune.engine.tuning.llama.command import CPU_MASK_FLAG, required
from rigtune.engine.tuning.store.profile import Profile

_FREE_PORT = "import socket; print(socket.create_server(('', 0)).getsockname()[1])"
_NEW_KEY = "import secrets; print(secrets.token_urlsafe(24))"
_KEYLESS_REQUEST = "{}"  # an open server rejects it at once, however slow its model is
_OVERRUN = 1.1
_START_SECONDS = 180
_WARNING_SECONDS = 90
_EARLY_WARNING_SECONDS = 60  # SLURM may send its warning this much early


def tuning_job(
    arguments: list[str], pasted: str | None, allocation: Allocation, more: list[str], budget_seconds: float
) -> str:
    """A warning before the time limit makes the tuner write what it has."""
    seconds = _OVERRUN * budget_seconds + _START_SECONDS + _WARNING_SECONDS + _EARLY_WARNING_SECONDS
    requests = [f"--time={math.ceil(seconds / 60)}", f"--signal=B:TERM@{_WARNING_SECONDS}"]
    requests += [f"--{request.lstrip('-')}" for request in more]
    notes = ["Tunes inside its allocation. Afterwards: rigtune history --import rigtune-JOB.toml"]
    command = [*own_program(), "tune", f"--budget={budget_seconds:.0f}s"]
    line = f'exec {shlex.join(command)} --out "rigtune-$SLURM_JOB_ID.toml" {shlex.join(arguments)}'
    if pasted:  # by standard input, since other users of the node can read arguments
        end = f"END_{secrets.token_hex(4)}"
        line += f" <<'{end}'\n{pasted.rstrip()}\n{end}"
    return "\n".join([*_opening("rigtune-tune", allocation, requests, notes), "export HF_HUB_OFFLINE=1", line, ""])


def serving_job(profile: Profile) -> str:
    allocation = (profile.machine and profile.machine.allocation) or Allocation()
    whole_node = allocation.cpus is None
    if profile.backend == "embedded":
        gpus, launch = _embedded_launch(profile, allocation)
        key_variable = "RIGTUNE_API_KEY"
        binding = []
    else:
        gpus, launch = _llama_launch(profile, allocation)
        key_variable = "LLAMA_API_KEY"
        binding = _binding(profile, whole_node)
    launch = replace(launch, secrets={name: held for name, held in launch.secrets.items() if held != key_variable})
    notes = [
        *launch.remarks,
        "It asks for the tuned shape, and chooses its CPUs, port and key when it starts.",
        "It ends if the server answers a request without that key.",
        "It cannot know your time limit. Set LOGIN_HOST if the submitting host has another name from outside.",
    ]
    names_nodes = getattr(profile.settings, "nodes", None) or getattr(profile.settings, "memory", None)
    if names_nodes and not whole_node:
        notes.append("Node numbers cannot be kept in a part of a node, so its speed may differ.")
    lines = [
        *_opening(launch.name, msgspec.structs.replace(allocation, gpus=gpus), [], notes),
        *shell.key_checks(launch),
        *binding,
        *_address_and_key(key_variable, allocation),
        *shell.preparation(launch, NODE, PORT),
        *_guarded_server(launch),
    ]
    return "\n".join([*lines, ""])


def _embedded_launch(profile: Profile, allocation: Allocation) -> tuple[int, Launch]:
    gpus, settings = slurm_gpus.for_embedded(profile.settings, allocation)
    if settings.cores not in CORE_SETS:
        settings = replace(settings, cores="physical")
    if allocation.cpus:
        settings = replace(settings, nodes=None)
    return gpus, launch_of(msgspec.structs.replace(profile, settings=settings))


def _llama_launch(profile: Profile, allocation: Allocation) -> tuple[int, Launch]:
    gpus, command, settings = slurm_gpus.for_llama(required(profile.llama), profile.settings, allocation)
    launch = launch_of(msgspec.structs.replace(profile, llama=command, settings=settings))
    start = launch.start
    options = [*start.options, ["--api-key-file", KEY_FILE]]  # ik_llama.cpp reads no key from a variable
    if start.cpus or allocation.cpus:  # the job's CPUs have other numbers
        options = [option for option in options if not CPU_MASK_FLAG.fullmatch(option[0])]
    memory = "local" if allocation.cpus and start.memory else start.memory
    spared = [*start.spared, *VISIBLE_GPU_VARIABLES]
    return gpus, replace(launch, start=replace(start, options=options, cpus=None, memory=memory, spared=spared))


def _binding(profile: Profile, whole_node: bool) -> list[str]:
    if not profile.settings.cpus:
        return []
    pick = [*own_program(), "topology", "--pick", str(len(parse_ids(profile.settings.cpus)))]
    nodes = (profile.settings.memory or "").partition(":")[2]
    if nodes and whole_node:
        pick += ["--nodes", nodes]
    return [f"cpus=$({shlex.join(pick)})", 'taskset -pc "$cpus" $$ > /dev/null']


def _address_and_key(key_variable: str, allocation: Allocation) -> list[str]:
    python = shlex.quote(sys.executable)
    login = refuse_unless(r"[\w.-]+", allocation.login_host or "LOGIN", "sbatch")
    return [
        "unset node port key_file",  # so that they are the job's own, whatever was exported
        "node=$(hostname)",
        f"port=$({python} -c {shlex.quote(_FREE_PORT)})",
        f"{key_variable}=$({python} -c {shlex.quote(_NEW_KEY)})",
        f"export {key_variable}",
        'key_file="$PWD/rigtune-$SLURM_JOB_ID.key"',
        'rm -f "$key_file"',  # a job that is queued again keeps its number
        f'(umask 077 && set -C && echo "${key_variable}" > "$key_file")',
        f"login=${{LOGIN_HOST:-${{SLURM_SUBMIT_HOST:-{login}}}}}",
        'echo "On your own machine, run: ssh -N -L 8080:$node:$port $(id -un)@$login"',
        'echo "Then use http://127.0.0.1:8080/v1, with the key in $key_file"',
    ]


def _guarded_server(launch: Launch) -> list[str]:
    """The server listens on the cluster's network, so the job stays only if it is seen to ask for the key."""
    request = [
        "-H",
        "Content-Type: application/json",
        "-d",
        _KEYLESS_REQUEST,
        f"{launch.url(NODE, PORT)}/v1/completions",
    ]
    return [
        "command -v curl > /dev/null || { echo 'The job needs curl, to check its key.' >&2; exit 1; }",
        f'{shell.invocation(launch, NODE, PORT, shell.CONTINUED)} "$@" &',
        "server=$!",
        """trap 'kill "$server" 2> /dev/null; wait "$server"; exit 143' HUP INT TERM""",
        'while kill -0 "$server" 2> /dev/null; do',
        f"  status=$({shell.CURL} -m 10 -w '%{{http_code}}' {shell.quoted(request)}) || true",
        "  case $status in",
        "    401) echo 'A request without the key was refused.'; break ;;",
        "    '' | 000 | 503) sleep 1 ;;",
        "    *)",
        '      echo "A request without the key got status $status and was not refused, so the job ends." >&2',
        '      kill -s KILL "$server"',
        "      exit 1 ;;",
        "  esac",
        "done",
        'wait "$server"',
    ]


def _opening(name: str, allocation: Allocation, more: list[str], notes: list[str]) -> list[str]:
    requests = [f"--job-name={name}", "--nodes=1", "--ntasks=1"]
    if allocation.cpus:
        requests.append(f"--cpus-per-task={allocation.cpus}")
        if allocation.memory_mib:
            requests.append(f"--mem={allocation.memory_mib}M")
    elif not any(request.startswith(("--cpus-per-task", "--exclusive")) for request in more):
        requests += ["--exclusive", "--mem=0"]
    if allocation.gpus:
        requests.append(f"--gpus-per-node={allocation.gpus}")
    for field in ("partition", "account", "reservation"):
        if value := getattr(allocation, field):
            requests.append(f"--{field}={value}")
    requests += more
    for request in requests:
        if not request.isprintable() or set(request) & set(" \"'#\\"):
            raise InputError(f"An #SBATCH line cannot hold {request[:80]!r}. Correct it.")
    modules = [f"module load {shlex.quote(module)}" for module in allocation.modules]
    first = "#!/bin/bash -l" if modules else "#!/bin/sh"  # `module` is a function of login shells
    return [first, *(f"#SBATCH {request}" for request in requests), *comments(notes), "set -e", *modules, "set -u"]
