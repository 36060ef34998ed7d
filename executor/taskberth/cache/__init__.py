"""The call cache: keys, file digests, the store and its upkeep."""
