"""A file per source of readings."""
