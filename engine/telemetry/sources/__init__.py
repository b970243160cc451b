"""A file per source of readings. Those that the root helper imports use only the standard library."""
