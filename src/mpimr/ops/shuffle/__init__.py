"""``map_reduce``: key-value pairs are buffered, sent to their reducers, grouped and reduced."""
