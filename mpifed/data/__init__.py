"""Readers, the cache and partitions."""
