"""Causal attention over the KV cache, for prompts and for decoding, and the indexer that makes it sparse."""
