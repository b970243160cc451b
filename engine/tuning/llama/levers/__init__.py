"""Settings that only some builds have: speculation, polling, kernels, and those that can change answers."""
