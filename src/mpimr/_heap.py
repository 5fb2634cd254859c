"""When glibc keeps the memory that a process frees, and when it gives it back."""

import ctypes
from contextlib import suppress

import numpy as np


def keep_temporaries() -> None:
    """glibc returns freed blocks to the system, unless it has seen a larger one go. Show it one.

    Else each call of a NumPy task takes its temporaries as new pages, which can triple its time. From 4 MiB
    up NumPy asks for huge pages, which are cheap to take, and which a heap would never give back.
    """
    np.empty(4_190_000, np.uint8)


def give_back_memory() -> None:
    """Or most of what is freed would stay with this process."""
    with suppress(AttributeError, OSError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
