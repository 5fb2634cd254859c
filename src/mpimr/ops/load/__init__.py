"""``cache``: have the workers read the pieces of an input, and keep them as partitions."""
