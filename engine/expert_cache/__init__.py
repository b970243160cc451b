"""The cache of experts on GPUs: its policy, its replay over traces, and the GPUs' part in a token."""
