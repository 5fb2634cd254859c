"""``on_workers``: call a function once on each worker."""
