"""The window: its frame, and its pages."""
