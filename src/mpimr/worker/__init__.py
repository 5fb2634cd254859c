"""The core of a worker rank: its event loop, its partitions, and the running of tasks."""
