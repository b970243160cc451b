"""Runs a plan on pinned CPU threads."""
