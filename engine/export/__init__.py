"""A file per format that a profile can be written in."""
