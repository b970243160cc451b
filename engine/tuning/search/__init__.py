"""Chooses the settings to try within a budget, and confirms the best against the baseline."""
