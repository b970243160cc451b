"""Finds the fastest settings, and checks that they really are faster."""
