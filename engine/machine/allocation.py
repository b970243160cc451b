"""What a machine, or a SLURM job on it, had to work with: enough to ask for the same again."""

import os
from pathlib import Path

import msgspec

from rigtune.engine.machine.topology import Topology

VISIBLE_GPU_VARIABLES = (  # which SLURM sets for a job
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
)


class Allocation(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    cpus: int | None = None  # None: the whole node
    memory_mib: int | None = None
    gpus: int = 0
    partition: str | None = None
    account: str | None = None
    reservation: str | None = None
    modules: list[str] = []
    login_host: str | None = None


def read_allocation(topology: Topology) -> Allocation:
    variable = os.environ.get
    allowed = len(topology.allowed_cpus)
    present = sum(len(core.cpus) for core in topology.cores)
    if not variable("SLURM_JOB_ID"):
        nvidia_gpus = sum(Path("/proc/driver/nvidia/gpus", gpu.bus_id).exists() for gpu in topology.gpus)
        return Allocation(cpus=allowed if allowed < present else None, gpus=nvidia_gpus)

    def number(name: str) -> int:
        return int(text) if (text := variable(name, "")).isdecimal() else 0

    cpus = number("SLURM_CPUS_ON_NODE") or allowed
    return Allocation(
        cpus=cpus if cpus < present else None,
        memory_mib=number("SLURM_MEM_PER_NODE") or cpus * number("SLURM_MEM_PER_CPU") or None,
        gpus=number("SLURM_GPUS_ON_NODE"),
        partition=variable("SLURM_JOB_PARTITION"),
        account=variable("SLURM_JOB_ACCOUNT"),
        reservation=variable("SLURM_JOB_RESERVATION"),
        modules=list(filter(None, variable("LOADEDMODULES", "").split(":"))),
        login_host=variable("SLURM_SUBMIT_HOST"),
    )
