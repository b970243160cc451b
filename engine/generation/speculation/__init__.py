"""Guesses the next tokens cheaply, so that one batch can check several."""
