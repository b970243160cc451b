"""The helper that reads as root, and the way to it."""
