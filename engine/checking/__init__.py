"""The self-test: whatever this machine has is run, compared with something independent, and timed."""
