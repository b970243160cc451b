"""The machine's memory: its DIMMs and channels, how much is free, and where pages lie."""
