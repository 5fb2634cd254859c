"""Tables of numbers: one module a file format, and the planning that they share."""
