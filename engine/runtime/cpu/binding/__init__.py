"""Turns each operation of a plan into steps: kernels with the addresses that they work on."""
