"""Runs commands for the window, on this machine or through ssh."""
