"""A kernel for each operation of a plan. `plan/operations.py` gives their formulas."""
