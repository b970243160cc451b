"""Simulated rigs with known optima, for the benchmark of the search. No speed here was measured."""
