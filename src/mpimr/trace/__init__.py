"""Timing: what each rank records about each round, and the reports that are made from those records."""
