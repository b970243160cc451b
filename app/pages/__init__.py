"""A file per page of the window."""
