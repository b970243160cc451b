"""A llama-server that runs: its process and log, and the trials that are made of it."""
