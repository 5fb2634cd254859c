"""Steering glibc's malloc: when it keeps the memory that a process frees, and when it returns it."""

import ctypes
from contextlib import suppress

import numpy as np


def keep_temporaries() -> None:
    """Make malloc reuse the memory of NumPy's temporary arrays of up to 4 MiB.

    glibc maps each large block afresh and unmaps it when it is freed, but raises its threshold for that to
    the largest such block that it has freed. So this allocates one and frees it. Otherwise each call of a
    NumPy task faults in new pages, which can triple its time. From 4 MiB up, NumPy asks for huge pages, which
    are cheap to fault in, and which the heap would never give back.
    """
    np.empty(4_190_000, np.uint8)


def give_back_memory() -> None:
    """Return freed memory to the system. Most of it would otherwise stay with this process."""
    with suppress(AttributeError, OSError):  # a C library other than glibc
        ctypes.CDLL(None).malloc_trim(0)
