"""Tables of numbers: one module for each file format, and the planning that they share."""
