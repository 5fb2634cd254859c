"""The commands of the built-in applications, one module each. ``counts.py`` serves the three text jobs."""
