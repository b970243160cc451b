"""Views of the machine and its readings."""
