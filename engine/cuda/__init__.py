"""NVIDIA GPUs: their driver, and kernels that are staged to PTX. It needs no toolkit."""
