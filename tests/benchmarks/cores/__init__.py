"""Simulates decoding on more cores than are at hand. docs/performance.md has the method."""
