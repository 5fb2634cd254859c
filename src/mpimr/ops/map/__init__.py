"""``map`` and ``collect``: apply a function to each partition, and return the results or keep them."""
