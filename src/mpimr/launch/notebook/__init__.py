"""Sessions, in which the driver runs in the user's own process and rank 0 forwards its rounds."""
