"""An OpenAI-compatible server for the embedded engine."""
