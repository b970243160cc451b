"""Binds a plan to memory, threads and kernels, and runs it."""
