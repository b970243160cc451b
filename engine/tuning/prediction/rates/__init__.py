"""This machine's rates: those that are known, and measuring the others."""
