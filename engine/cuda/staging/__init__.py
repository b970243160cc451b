"""Writes a GPU kernel from Python, one warp at a time, through llvmlite."""
