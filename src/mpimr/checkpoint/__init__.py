"""Saving the state of a run's loops, identifying the run, and resuming it."""
