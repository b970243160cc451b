"""Benchmarks of the engine, and the evidence of what it really did."""
