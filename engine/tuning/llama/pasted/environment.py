"""The variables that a pasted command runs with, as far as they bear on it."""

import os
import re

from rigtune.engine.machine.allocation import VISIBLE_GPU_VARIABLES
from rigtune.engine.machine.blas import users_environment
from rigtune.engine.tuning.llama.pasted.prefix import Prefix

PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")
_SECRET_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|PASS|CODE|CREDENTIALS)S?$|SERVERS_JSON", re.IGNORECASE)
_SERVERS_OWN = re.compile(r"LLAMA_ARG_|LLAMA_API_KEY$")
# What chooses libraries and devices, or steers threads and allocation.
_BEARS_ON_SPEED = re.compile(
    r"LLAMA_|GGML_|G?OMP_|KMP_|MKL_|OPENBLAS_|BLIS_|LD_LIBRARY_PATH$|LD_PRELOAD$|GLIBC_TUNABLES$|MALLOC_|NCCL_"
    r"|CUDA_(VISIBLE_DEVICES|DEVICE_|SCALE_|MODULE_|LAUNCH_|MANAGED_|MPS_)|(HIP|ROCR)_VISIBLE_DEVICES$|GPU_|HSA_"
    r"|ROCBLAS_|VK_|RADV_|ONEAPI_DEVICE_|SYCL_|ZES?_"
)


def environment_of(prefix: Prefix, notes: list[str]) -> dict[str, str]:
    inherited = {} if "*" in prefix.unset else users_environment()
    environment = {
        name: value
        for name, value in inherited.items()
        if name not in prefix.unset
        and (_SERVERS_OWN.match(name) or (_BEARS_ON_SPEED.match(name) and not is_secret(name, value)))
    }
    environment |= prefix.variables
    if "SLURM_JOB_ID" in os.environ:
        for name in VISIBLE_GPU_VARIABLES:
            granted = os.environ.get(name)
            if granted and environment.get(name) and not set(environment[name].split(",")) <= set(granted.split(",")):
                notes.append(f"{name}={environment[name]} names GPUs that this job lacks, so it uses its own.")
                environment[name] = granted
    return environment


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or PASSWORD_IN_URL.search(value))
