"""Turns each kind of operation into launches."""
