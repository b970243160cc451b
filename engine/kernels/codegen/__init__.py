"""Writes LLVM instructions from Python. Only this folder knows one instruction set from another."""
