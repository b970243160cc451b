"""Checks of the machine, a file per subject. A check shows its remedy, and never applies it."""
