"""A file for each protocol. Each reads its clients' fields into a Request, and writes the engine's outputs back."""
