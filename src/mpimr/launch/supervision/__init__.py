"""Starting the MPI launcher from plain Python, relaunching it, and leaving no process behind."""
