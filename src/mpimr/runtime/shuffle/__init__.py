"""``map_reduce``: pairs are collected, routed, exchanged among the workers, grouped and reduced."""
