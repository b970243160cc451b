"""What the window knows, with no Qt. Pages subscribe to it."""
