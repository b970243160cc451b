"""Views of a tuning run."""
