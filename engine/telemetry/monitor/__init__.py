"""Samples every source once a second, and says what the samples mean."""
