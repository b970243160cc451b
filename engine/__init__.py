"""Everything that needs no display."""
