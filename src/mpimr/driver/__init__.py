"""The core of rank 0: dispatching commands, placing partitions, and recovering the lost ones."""
