"""Runs the parts of a plan that lie on GPUs."""
