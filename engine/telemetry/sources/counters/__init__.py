"""Memory traffic, as the CPU's own counters see it."""
