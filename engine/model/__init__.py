"""GGUF files: headers, weight layouts and text."""
