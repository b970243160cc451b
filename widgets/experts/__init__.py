"""Views of a mixture's experts."""
