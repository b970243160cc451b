"""Speed and memory, worked out from a model's header and this machine's measured rates."""
