"""The way of a request to the engine's thread, and of its answers back."""
