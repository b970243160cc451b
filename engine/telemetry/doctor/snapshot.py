"""A machine in one file, for a bug report. Only what is listed here goes in, so no serial number or name can."""

import re
from pathlib import Path, PurePosixPath
from typing import Literal

import msgspec
from msgspec.structs import replace

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.files import json_bytes
from rigtune.engine.base.idlist import format_ids
from rigtune.engine.machine import sysfs
from rigtune.engine.machine.memory import dimms
from rigtune.engine.telemetry.doctor.survey import Observations, Survey

MAX_SNAPSHOT_BYTES = 32 * 2**20
_OBSERVATIONS_FILE = "observations.json"
_CPU = "sys/devices/system/cpu"
_NODE = "sys/devices/system/node"
_WHOLE_FILES = {
    _CPU: "online",
    f"{_CPU}/cpu[0-9]*": "online cpu_capacity",
    f"{_CPU}/cpu[0-9]*/topology": "physical_package_id core_cpus_list thread_siblings_list core_cpus thread_siblings",
    f"{_CPU}/cpu[0-9]*/cache/index*": "level id size shared_cpu_list shared_cpu_map",
    f"{_CPU}/cpu[0-9]*/cpufreq": "scaling_governor scaling_driver energy_performance_preference cpuinfo_max_freq",
    _NODE: "possible",
    f"{_NODE}/node[0-9]*": "cpulist cpumap distance meminfo",
    "sys/devices/cpu_atom": "cpus",
    "sys/kernel/mm/transparent_hugepage": "enabled",
    "proc": "meminfo",
    "proc/sys/kernel": "numa_balancing perf_event_paranoid",
    "proc/sys/vm": "zone_reclaim_mode swappiness",
}
_GPU_FILES = "vendor device class numa_node local_cpulist local_cpus max_link_width max_link_speed"
_SOME_LINES = {
    "proc/cpuinfo": "vendor_id|cpu family|model|model name|cpu|flags|CPU implementer|CPU part",
    "proc/driver/nvidia/gpus/*/information": "Model",
    "proc/driver/nvidia/gpus/*/numa_status": "Node",
}


class Snapshot(msgspec.Struct):
    format: Literal[1]
    files: dict[str, str]
    observations: Observations


def snapshot_text(survey: Survey) -> str:
    root = survey.root
    topology = survey.topology
    files: dict[str, str] = {}
    listed = _WHOLE_FILES | {f"sys/bus/pci/devices/{gpu.bus_id}": _GPU_FILES for gpu in topology.gpus}
    for pattern, names in listed.items():
        for path in (folder / name for folder in root.glob(pattern) for name in names.split()):
            if (text := sysfs.text(path)) is not None:
                files[str(path.relative_to(root))] = text
    for pattern, keys in _SOME_LINES.items():
        for path in root.glob(pattern):
            paragraphs = (sysfs.text(path) or "").split("\n\n")  # cpuinfo has one for each CPU
            kept = ["\n".join(re.findall(rf"^(?:{keys})\s*:.*", part, re.MULTILINE)) for part in paragraphs]
            files[str(path.relative_to(root))] = "\n\n".join(dict.fromkeys(kept))
    # The originals of these hold serial numbers, and the names of users and jobs.
    files[dimms.UDEV_FILE] = dimms.udev_text(survey.slot_records)
    allowed = {"Cpus": topology.allowed_cpus, "Mems": topology.allowed_memory_nodes}
    files["proc/self/status"] = "\n".join(f"{kind}_allowed_list:\t{format_ids(ids)}" for kind, ids in allowed.items())
    if topology.cpu_quota:
        files["proc/mounts"] = "cgroup2 /sys/fs/cgroup cgroup2 rw"
        files["sys/fs/cgroup/cpu.max"] = f"{round(topology.cpu_quota * 100_000)} 100000"
    observed = replace(survey.observed, sample=survey.observed.sample.anonymous())
    return msgspec.json.format(json_bytes(Snapshot(1, files, observed)), indent=1).decode()


def unpack(path: Path, folder: Path) -> None:
    """Make `folder` a sysroot."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_SNAPSHOT_BYTES + 1)
    advice = "Give a folder with sys/ and proc/, or a file from rigtune doctor --snapshot."
    if len(text) > MAX_SNAPSHOT_BYTES:
        raise InputError(f"{path} is too large to be a snapshot. {advice}")
    try:
        version = msgspec.json.decode(text, type=dict[str, msgspec.Raw]).get("format")
        if version and bytes(version) != b"1":
            raise InputError(f"{path} has another format than 1, which this Rigtune reads. Upgrade Rigtune.")
        snapshot = msgspec.json.decode(text, type=Snapshot)
        for name, content in snapshot.files.items():
            parts = PurePosixPath(name).parts
            if len(parts) < 2 or parts[0] not in ("sys", "proc", "run") or ".." in parts:
                raise ValueError(f"it lists the file {name[:80]!r}")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content + "\n", encoding="utf-8")
    except (ValueError, RecursionError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"{path} is not a snapshot: {error}. {advice}") from error
    (folder / _OBSERVATIONS_FILE).write_bytes(msgspec.json.encode(snapshot.observations))


def replayed_observations(root: Path) -> Observations | None:
    path = root / _OBSERVATIONS_FILE
    return msgspec.json.decode(path.read_bytes(), type=Observations) if path.is_file() else None
