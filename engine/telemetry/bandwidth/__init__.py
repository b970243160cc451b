"""Loads memory on purpose, to find its ceiling and whether it throttles."""
