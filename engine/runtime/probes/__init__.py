"""Tiny plans with random weights, on which a card must agree with the CPU before it is trusted."""
