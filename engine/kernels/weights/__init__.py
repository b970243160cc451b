"""Kernels that read weights: from GGUF blocks into tiles, and the product of a tile."""
