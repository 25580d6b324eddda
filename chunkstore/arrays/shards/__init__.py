"""Shard files: their format, and reading, caching and replacing them."""
