"""Attention over the KV cache, and the indexer that makes it sparse."""
