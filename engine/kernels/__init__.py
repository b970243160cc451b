"""Compiled code. Kernels take addresses, allocate nothing and never hold the GIL."""
