"""Qt views that take plain data."""
