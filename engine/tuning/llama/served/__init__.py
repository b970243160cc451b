"""A tuned llama-server at work for clients."""
