"""The compiled parts of the expert cache, which run on the CPU."""
