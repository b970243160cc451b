"""NVIDIA GPUs: the driver, and the kernels that compute cached experts."""
